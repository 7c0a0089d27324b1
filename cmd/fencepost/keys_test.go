package main

import (
	"maps"
	"strings"
	"testing"
)

func TestCommandsUseKeysOnlyIfTheOperatorHasThem(t *testing.T) {
	t.Parallel()
	without := newCLI(t)
	with := without
	with.env = maps.Clone(without.env)
	with.env[keysVariable] = strings.Repeat("01", 32) + "\n"

	with.ok("enqueue", "pay", `{"card": "4242"}`)
	with.expect("$encrypted", `SELECT args ->> 0 FROM fencepost.jobs`)
	mentions(t, with.ok("jobs", "show", "1"), `"4242"`)
	mentions(t, without.ok("jobs", "show", "1"), `Args "encrypted"`)
	without.ok("jobs", "cancel", "1", "--yes")
	without.expect("cancelled", `SELECT state FROM fencepost.jobs`)

	with.env[keysVariable] = "hunter2"
	if r := with.fails(1, "FENCEPOST_KEYS: key 1 is not 32 bytes", "jobs", "list"); strings.Contains(r.stderr, "hunter2") {
		t.Errorf("the error quotes the key: %s", r.stderr)
	}
}
