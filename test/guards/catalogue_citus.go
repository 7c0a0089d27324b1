package main

import (
	"io/fs"
	"os"
)

// Without Citus these tests do not run, so they could notice nothing.
func init() {
	if os.Getenv("FENCEPOST_CITUS_BIN") != "" {
		topics = append(topics, citusGuards)
	}
}

func citusGuards() []guard {
	const file, name = "internal/migrate/citus.sql", "the set-up for Citus"
	setUp := place{"file", name, func(module fs.FS) ([]definition, error) {
		text, err := fs.ReadFile(module, file)
		return []definition{{"file", name, span{file, 0, string(text)}}}, err
	}, sqlWords}
	citus := func(name string) test { return test{"test/citus", name} }
	const write = "DELETE FROM fencepost.two_phase;"
	return []guard{
		{"Citus: two phases for an enqueue", citus("TestP1JobAndShardRowCommitTogetherThroughACrash"), setUp.replace(write, "")},
		{"Citus: two phases for a batch", citus("TestP13BatchCommitsOnceThroughACrash"), setUp.replace(write, "")},
		{"Citus: two phases outside a job", citus("TestLedgerAlwaysCommitsInTwoPhases"), setUp.replace("TG_TABLE_NAME <> 'side_effects' AND", "")},
		{"Citus: the claim's wait for the shards", citus("TestHandlerSeesTheShardRowEnqueuedWithItsJob"),
			setUp.ignore("committing <@ coalesce(stuck, '{}')")},
		{"Citus: the replay's wait for the shards", citus("TestReplayReturnsOnlyOnceTheEffectIsVisible"),
			setUp.ignore("EXISTS (SELECT FROM inserted)")},
		{"Citus: the memory of a hung shard", citus("TestHungShardHoldsUpAWorkerOnlyOnce"), setUp.replace("committing::text", "''")},
		{"Citus: Fencepost's tables stay local", citus("TestSetUpNeedsNoSuperuserAndNoGrant"),
			goFunc("internal/migrate", "locker.SessionLock").replace("keepTablesLocal", `""`)},
	}
}
