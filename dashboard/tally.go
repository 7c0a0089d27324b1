package dashboard

import (
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
)

// A jobTally counts jobs by what an action did with them, under the names that an address carries.
type jobTally map[string]int64

// leftOut words each reason for leaving jobs out, for one job and for several.
var leftOut = map[string][2]string{
	"refused":   {"another job holds its unique key", "other jobs hold their unique keys"},
	"undone":    {"its undos have begun", "their undos have begun"},
	"completed": {"it had completed meanwhile", "they had completed meanwhile"},
	"pruned":    {"it had been pruned meanwhile", "they had been pruned meanwhile"},
	"changed":   {"its state had changed, or another operator had acted on it", "their states had changed, or another operator had acted on them"},
}

// tallyOf counts a job that had already been done as done, so that a form that is sent twice reports the same.
func tallyOf(r admin.BulkResult) jobTally {
	t := jobTally{
		"n": r.Changed + r.Skipped.AlreadyDone, "already": r.Skipped.AlreadyDone,
		"completed": r.Skipped.Completed, "pruned": r.Skipped.Pruned, "changed": r.Skipped.Changed,
	}
	for _, refusal := range r.Refused {
		if refusal.TwinID == 0 {
			t["undone"]++
		} else {
			t["refused"]++
		}
	}
	return t
}

func readTally(query url.Values) jobTally {
	t := jobTally{}
	for _, name := range slices.AppendSeq([]string{"n", "already"}, maps.Keys(leftOut)) {
		n, _ := strconv.ParseInt(query.Get(name), 10, 64)
		t[name] = max(n, 0)
	}
	return t
}

func (t jobTally) plus(other jobTally) jobTally {
	sum := maps.Clone(t)
	for name, n := range other {
		sum[name] += n
	}
	return sum
}

func (t jobTally) total() int64 {
	n := t["n"]
	for name := range leftOut {
		n += t[name]
	}
	return n
}

func (t jobTally) query(done string) []string {
	pairs := []string{"done", done}
	for name, n := range t {
		if n > 0 {
			pairs = append(pairs, name, strconv.FormatInt(n, 10))
		}
	}
	return pairs
}

// tally is the query that tells notice what an action did to a set of jobs.
func tally(done string, changed int64, refused []admin.Refusal) []string {
	return tallyOf(admin.BulkResult{Changed: changed, Refused: refused}).query(done)
}

// exceptions is the sentences about the jobs that the action did not itself change.
func (t jobTally) exceptions() string {
	var b strings.Builder
	if n := t["already"]; n > 0 && n == t["n"] {
		b.WriteString(" An earlier click or another operator had already done that, and it was not done twice.")
	} else if n > 0 {
		b.WriteString(" That includes " + number(n) + " that an earlier try or another operator had already done.")
	}
	for _, name := range slices.Sorted(maps.Keys(leftOut)) {
		if why := leftOut[name]; t[name] > 0 {
			b.WriteString(" " + plural(t[name], "job was left out, because "+why[0]+".", "jobs were left out, because "+why[1]+"."))
		}
	}
	return b.String()
}
