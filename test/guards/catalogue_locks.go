package main

func init() { topics = append(topics, lockGuards) }

// lockGuards has both sides of the race between a takeover and a commit.
func lockGuards() (guards []guard) {
	for _, q := range []string{"Reap", "Complete", "Fail", "AdminLockJobs", "ExpireLease"} {
		// The weaker lock is the one that a plain UPDATE takes.
		guards = append(guards, guard{"FOR UPDATE in " + q, test{"internal/store", "TestNoJobLeavesItsOwnerDuringAGatedCommit/" + q},
			query(q).replace("FOR UPDATE", "FOR NO KEY UPDATE")})
	}
	unlocked := func(statement string, in place) guard {
		return guard{"FOR KEY SHARE in " + statement, test{"internal/store", "TestNoOwnerWritesDuringATakeover/" + statement},
			in.replace("FOR KEY SHARE", "")}
	}
	return append(guards, unlocked("gate", function("gate")),
		unlocked("ParkOnCall", query("ParkOnCall")), unlocked("HoldRate", query("HoldRate")))
}
