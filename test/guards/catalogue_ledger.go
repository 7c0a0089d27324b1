package main

import "slices"

func init() { topics = append(topics, ledgerGuards) }

func ledgerGuards() []guard {
	model := test{"test/model", "TestTheDatabaseFollowsTheModel"}
	return []guard{
		{"commit gate", test{"ledger", "TestTheGateRefusesACommitAfterATakeover"},
			trigger("gate").replace("WHEN (current_setting('fencepost.gate', true) <> '')", "WHEN (false)")},
		{"commit gate, on a call's later tries", test{"ledger", "TestTheGateFencesIntentsAndResults"},
			trigger("gate").replace("AFTER INSERT OR UPDATE OF lease_token ON", "AFTER INSERT ON")},
		{"commit gate, against an early COMMIT", test{"ledger", "TestSQLThatEndsTheTransactionCommitsNothing"},
			function("gate").replace("current_setting('fencepost.gate') <> 'sealed'", "false")},
		{"commit gate, against ROLLBACK and BEGIN", test{"ledger", "TestTheSealRefusesARenamedReplacement"},
			function("seal_ledger").replace("current_setting('fencepost.gate', true) IS DISTINCT FROM 'open'", "false")},
		{"unique key of the ledger", test{"test/e2e", "TestP4OnceCommitsOnceAcrossCrashesRetriesAndTakeovers"}, slices.Concat(
			table("side_effects").replace("PRIMARY KEY (scope, key)", "PRIMARY KEY (scope, key, job_id, fencing_token)"),
			query("OpenEffect").replace("ON CONFLICT (scope, key)", "ON CONFLICT"))},
		{"unique key of jobs", test{"worker", "TestUniqueUnderFiftyRacingEnqueues"},
			index("jobs_unique").replace("CREATE UNIQUE INDEX", "CREATE INDEX")},
		{"completion's look at the ledger", test{"worker", "TestJobDoesNotCompleteWithoutAnEffectThatAFailoverLost"},
			query("Complete").ignore("done.id <> ALL (ARRAY(SELECT missing.id FROM missing))")},
		{"doubt that outlasts a refusal", model, goFunc("internal/effect", "try.endingOf").replace("notApplied && !t.call.InDoubt", "notApplied")},
		{"second answer for a result that does not decode", test{"admin", "TestAResultOfTheWrongShapeCanBeAnsweredAgain"},
			goFunc("internal/effect", "try.decide").replace(`decodeProblem(row.Result) != ""`, "false")},
		{"wait for a call in progress", model, goFunc("internal/effect", "try.decide").replace("row.WriterLive &&", "false &&")},
	}
}
