package crashes_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/worker"
)

func TestP9AJobThatKillsItsProcessKillsNoOtherJob(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		kind                worker.Kind[int]
		culprits            []int
		attempts, processes int
	}{
		"one culprit":     {plain, []int{exitsSoon}, 25, 1},
		"three attempts":  {plain, []int{exitsSoon}, 3, 1},
		"one attempt":     {plain, []int{exitsAtOnce}, 1, 1},
		"two culprits":    {plain, []int{exitsSoon, exitsAtOnce}, 3, 1},
		"three processes": {plain, []int{exitsSoon, exitsSoon}, 3, 3},
		"a limited kind":  {limited, []int{exitsSoon}, 3, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			_, err := c.kind.EnqueueMany(t.Context(), e.DB, append(c.culprits, make([]int, 17)...), worker.MaxAttempts(c.attempts))
			harness.Must(t, err)

			logs := runFleet(t, e, c.processes)
			e.Want("17", `SELECT count(*) FROM fencepost.jobs WHERE args = '0' AND state = 'completed' AND attempt <= 2`)
			e.Want(fmt.Sprint(len(c.culprits)), `SELECT count(*) FROM fencepost.jobs WHERE args <> '0' AND state = 'dead'
				AND attempt = max_attempts AND history -> -1 ->> 'message' LIKE '%this job is the likely cause%'`)
			// A process can end between a takeover and its log, so only the longest run is sure to have the line.
			named := strings.Count(logs, "msg=job_crashed_alone job_id=1 ") + strings.Count(logs, "msg=job_crashed_alone job_id=2 ")*(len(c.culprits)-1)
			if named != strings.Count(logs, "job_crashed_alone") || named == 0 && c.attempts > 3 {
				t.Errorf("the log must name the culprits, and no other job:\n%s", logs)
			}
		})
	}
}
