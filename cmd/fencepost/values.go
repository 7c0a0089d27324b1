package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// duration is a time.Duration on the command line or in JSON. It takes days too.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return ""
	}
	return time.Duration(*d).String()
}

func (d *duration) UnmarshalText(text []byte) error { return d.Set(string(text)) }

func (d *duration) Set(s string) error {
	const mostDays = 36500
	rest := strings.ToLower(strings.ReplaceAll(s, " ", ""))
	var days uint64
	var err error
	if before, after, found := strings.Cut(rest, "d"); found {
		days, err = strconv.ParseUint(before, 10, 32)
		rest = "0s" + after
	}
	parsed, restErr := time.ParseDuration(rest)
	if err != nil || restErr != nil || parsed < 0 || days > mostDays || parsed > time.Duration(mostDays-days)*24*time.Hour {
		return fmt.Errorf("%.40q is not a duration such as 90s, 15m, 2h30m or 7d, of at most %dd", s, mostDays)
	}
	*d = duration(parsed + time.Duration(days)*24*time.Hour)
	return nil
}

// instant is a time on the command line or in JSON. It needs a zone, since the
// terminal's, the server's and UTC are each a fair guess.
type instant time.Time

func (t *instant) Type() string { return "time" }

func (t *instant) String() string { return moment(time.Time(*t)) }

func (t *instant) UnmarshalText(text []byte) error { return t.Set(string(text)) }

func (t *instant) Set(s string) error {
	text := strings.Replace(strings.ToUpper(strings.TrimSpace(s)), " ", "T", 1)
	text = strings.Replace(strings.ReplaceAll(text, " ", ""), "UTC", "Z", 1)
	for _, clock := range []string{"15:04:05", "15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if parsed, err := time.Parse("2006-01-02T"+clock+zone, text); err == nil {
				*t = instant(parsed)
				return nil
			}
		}
	}
	return fmt.Errorf("%.40q is not a time with a zone, such as 2030-01-31T09:00:00Z or 2030-01-31T09:00+01:00", s)
}

// parseIDs reads ids that are separated by spaces or commas, leaving out repeats.
func parseIDs(args []string) ([]int64, error) {
	var ids []int64
	seen := map[int64]bool{}
	for _, word := range strings.Fields(strings.ReplaceAll(strings.Join(args, " "), ",", " ")) {
		id, err := strconv.ParseInt(strings.TrimPrefix(word, "#"), 10, 64)
		if err != nil || id < 1 {
			return nil, usagef("%q is not a job id; an id is a whole number from 1", word)
		}
		if !seen[id] {
			seen[id], ids = true, append(ids, id)
		}
	}
	if len(args) > 0 && len(ids) == 0 {
		return nil, usageError{errors.New("the job id is empty")}
	}
	return ids, nil
}

// needs accepts exactly the named arguments.
func needs(names ...string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != len(names) {
			return usagef("%s takes %s, but was given %s", cmd.Name(), strings.Join(names, " and "), count(len(args), "argument"))
		}
		return nil
	}
}
