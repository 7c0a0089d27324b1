package main

import (
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/internal/parse"
)

// duration is a time.Duration on the command line or in JSON.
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
	parsed, err := parse.Duration(s)
	*d = duration(parsed)
	return err
}

// instant is a time on the command line or in JSON.
type instant time.Time

func (t *instant) Type() string { return "time" }

func (t *instant) String() string { return moment(time.Time(*t)) }

func (t *instant) UnmarshalText(text []byte) error { return t.Set(string(text)) }

func (t *instant) Set(s string) error {
	parsed, err := parse.Time(s)
	*t = instant(parsed)
	return err
}

// jobID is a flag that names one job.
type jobID int64

func (id *jobID) Type() string { return "int64" }

func (id *jobID) String() string { return number(int64(*id)) }

func (id *jobID) Set(s string) error {
	parsed, err := parse.JobID(s)
	*id = jobID(parsed)
	return err
}

// parseIDs reads the arguments that name jobs.
func parseIDs(args []string) ([]int64, error) {
	ids, err := parse.JobIDs(strings.Join(args, " "))
	if err == nil && len(args) > 0 && len(ids) == 0 {
		err = errors.New("the job id is empty")
	}
	if err != nil {
		return nil, usageError{err}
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
