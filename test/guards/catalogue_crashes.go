package main

func init() { topics = append(topics, crashGuards) }

// crashGuards has what keeps a job that kills its process from killing other jobs.
func crashGuards() []guard {
	crashes := func(name string) test { return test{"test/crashes", name} }
	skipped := crashes("TestASuspectWithoutRoomIsHandedBackThoughItsRowWasSkipped")
	return []guard{
		{"refund of a shared crash", crashes("TestP9AJobThatKillsItsProcessKillsNoOtherJob/three_attempts"),
			query("Reap").replace("count(*) > 1", "false")},
		{"mark on the jobs whose leases expire later", crashes("TestACrashIsSharedEvenIfItsLeasesExpireApart"),
			query("Reap").replace("(e.id, e.fencing_token) IN (SELECT m.job_id, m.token FROM fencepost.shared_attempts m) OR", "")},
		{"mark on a job that is locked", crashes("TestACrashIsSharedByAJobThatWasLockedWhileTheOthersWereReaped"),
			query("Reap").replace("), ended_marks AS (", "FOR NO KEY UPDATE OF n SKIP LOCKED), ended_marks AS (")},
		{"mark's limit to one attempt", crashes("TestAnAttemptThatSharedACrashDoesNotExcuseTheNext"),
			query("Reap").replace("(e.id, e.fencing_token) IN (SELECT m.job_id, m.token", "e.id IN (SELECT m.job_id")},
		{"smaller groups of suspects", crashes("TestP9AJobThatKillsItsProcessKillsNoOtherJob/three_attempts"),
			goFunc("internal/dispatch", "suspects.groupSize").replace("sharedCrashes < 2", "true")},
		{"suspect's wait for the worker's other jobs", skipped,
			goFunc("internal/dispatch", "Dispatcher.situation").replace("&& d.cfg.Runner.Leases.Len() == 1 && !d.lost.unchecked()", "")},
		{"second hand-back of a suspect", skipped,
			goFunc("internal/dispatch", "Dispatcher.handBack").replace("stillHeld[c] = true", "")},
		{"ASCII message for a database that refuses another", test{"internal/input", "TestAMessageThatTheDatabaseCannotEncodeIsStoredInASCII"},
			goFunc("internal/dispatch", "Dispatcher.failRound").replace("escapeMessage(&b.pending[0].Outcome)", "false")},
	}
}
