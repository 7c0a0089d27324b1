package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
)

const oneJobToALine = `write one job to a line, as jq -c '.[]' does for an array`

// planFile adds every line of the input to p, or says which lines are bad.
func (a *app) planFile(ctx context.Context, p *plan, f *enqueueFlags) error {
	name, text, err := a.readInput(ctx, f.file)
	if err != nil {
		return err
	}
	var complaints []error
	for n, line := range lines(text) {
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case p.jobs == maxInputJobs:
			return fmt.Errorf("%s: line %d passes the limit of %d jobs, so nothing was enqueued; split the input", name, n, maxInputJobs)
		case p.jobs == 0 && len(complaints) == 0 && f.Kind != "" && isWholeJob(line):
			a.note(`Warning: line %d has "kind" and "args", but with KIND given, the whole line is taken as args.`, n)
		}
		if err := planLine(ctx, p, f.request, line); err != nil {
			complaints = append(complaints, fmt.Errorf("line %d: %w", n, err))
		}
		if len(complaints) == maxComplaints {
			complaints = append(complaints, errors.New("later lines were not checked"))
			break
		}
	}
	if len(complaints) == 0 && p.jobs == 1 && f.Kind != "" {
		return a.checkLoneArray(name, p.batches[0].items[0].Args.RawMessage)
	}
	if len(complaints) == 0 {
		return nil
	}
	if spansLines(text) {
		complaints = []error{complaints[0], errors.New("it is one JSON value over several lines; " + oneJobToALine)}
	}
	return fmt.Errorf("nothing was enqueued from %s:\n%w", name, errors.Join(complaints...))
}

// checkLoneArray looks at the args of an input's only line. An array of objects is
// how most tools export many records, so it is refused; any other array gets a warning.
func (a *app) checkLoneArray(name string, args []byte) error {
	var items []json.RawMessage
	if !bytes.HasPrefix(args, []byte("[")) || json.Unmarshal(args, &items) != nil {
		return nil
	}
	if slices.ContainsFunc(items, func(item json.RawMessage) bool { return item[0] != '{' }) {
		a.note("Warning: the only line is an array, which is taken as one job's args. For a job from each item, %s.", oneJobToALine)
		return nil
	}
	return fmt.Errorf(`nothing was enqueued from %s: its only line is an array of %s, which could be one job or a job for each; %s, `+
		`or for one job leave KIND out and write {"kind": ..., "args": [...]}`, name, count(len(items), "object"), oneJobToALine)
}

func planLine(ctx context.Context, p *plan, r request, line []byte) error {
	err := checkJSON(line)
	switch {
	case err != nil:
	case r.Kind != "":
		r.Args = line
	default:
		r, err = r.with(line)
	}
	if err != nil {
		return err
	}
	return p.add(ctx, r)
}

func isWholeJob(line []byte) bool {
	r, err := request{}.with(line)
	return err == nil && r.Args != nil
}

func (a *app) readInput(ctx context.Context, path string) (name string, text []byte, err error) {
	text, err = interruptible(ctx, func() ([]byte, error) {
		if path == "-" {
			return readText(a.stdin, maxInputBytes)
		}
		file, err := os.Open(path)
		if err != nil {
			return nil, errors.Unwrap(err) // without the path, which is added below
		}
		text, err := readText(file, maxInputBytes)
		return text, errors.Join(err, file.Close())
	})
	if name = path; path == "-" {
		name = "standard input"
	}
	if err != nil {
		return name, nil, fmt.Errorf("read %s: %w", name, err)
	}
	return name, text, nil
}

// progress shows how many jobs of a large input have been sent: in place on a
// terminal, and otherwise as a line for each tenth.
type progress struct {
	*app
	total, done int
	drawn       bool
}

func (p *progress) advance(n int) {
	before := p.done
	p.done += n
	switch {
	case p.total <= chunkJobs:
	case p.canRedraw:
		p.drawn = true
		fmt.Fprintf(p.stderr, "\rSent %d of %d jobs", p.done, p.total)
	case p.done*10/p.total > before*10/p.total:
		p.note("Sent %d of %d jobs", p.done, p.total)
	}
}

func (p *progress) clear() {
	if p.drawn {
		fmt.Fprintln(p.stderr)
	}
}
