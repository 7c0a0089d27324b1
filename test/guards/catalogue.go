package main

import "slices"

func catalogue() []guard {
	return slices.Concat(ledgerGuards(), tokenGuards(), lockGuards(), leaseGuards())
}

func ledgerGuards() []guard {
	model := test{"test/model", "TestTheDatabaseFollowsTheModel"}
	return []guard{
		{"commit gate", test{"ledger", "TestTheGateRefusesACommitAfterATakeover"},
			file(schema).replace("WHEN (current_setting('fencepost.gate', true) <> '')", "WHEN (false)")},
		{"commit gate, on a call's later tries", test{"ledger", "TestTheGateFencesIntentsAndResults"},
			file(schema).replace("AFTER INSERT OR UPDATE OF lease_token ON", "AFTER INSERT ON")},
		{"commit gate, against an early COMMIT", test{"ledger", "TestSQLThatEndsTheTransactionCommitsNothing"},
			function("gate").replace("current_setting('fencepost.gate') <> 'sealed'", "false")},
		{"commit gate, against ROLLBACK and BEGIN", test{"ledger", "TestTheSealRefusesARenamedReplacement"},
			function("seal_ledger").replace("current_setting('fencepost.gate', true) IS DISTINCT FROM 'open'", "false")},
		{"unique key of the ledger", test{"test/e2e", "TestP4OnceCommitsOnceAcrossCrashesRetriesAndTakeovers"}, slices.Concat(
			file(schema).replace("PRIMARY KEY (scope, key)", "PRIMARY KEY (scope, key, job_id, fencing_token)"),
			query("ledger", "OpenEffect").replace("ON CONFLICT (scope, key)", "ON CONFLICT"))},
		{"unique key of jobs", test{"worker", "TestUniqueUnderFiftyRacingEnqueues"},
			file(schema).replace("CREATE UNIQUE INDEX jobs_unique", "CREATE INDEX jobs_unique")},
		{"completion's look at the ledger", test{"worker", "TestJobDoesNotCompleteWithoutAnEffectThatAFailoverLost"},
			file("worker/finish.go").replace("f.confirm(a)", "")},
		{"doubt that outlasts a refusal", model, file("ledger/perform.go").replace("notApplied && !t.call.InDoubt", "notApplied")},
		{"second answer for a result that does not decode", test{"admin", "TestAResultOfTheWrongShapeCanBeAnsweredAgain"},
			file("ledger/external.go").replace(`misfit(row.Result) != ""`, "false")},
		{"wait for a call in progress", model, file("ledger/external.go").replace("row.WriterLive && row.JobID != c.JobID", "false")},
	}
}

// tokenGuards has every comparison of a token.
func tokenGuards() (guards []guard) {
	owner := func(statement string) test {
		return test{"internal/store", "TestEachStatementKnowsTheOwnerByItsTokens/" + statement}
	}
	for _, s := range []struct {
		statement      string
		in             place
		fencing, lease string
	}{
		{"gate", function("gate"), "j.fencing_token = NEW.fencing_token", "j.lease_token = NEW.lease_token"},
		{"OpenEffect", function("enter_ledger"), "j.fencing_token = fencing", "j.lease_token = lease"},
		{"Complete", query("finish", "Complete"), "o.fencing_token = done.fencing_token", "o.lease_token = done.lease_token"},
		{"Fail", query("finish", "Fail"), "c.fencing_token = ended.fencing_token", "c.lease_token = ended.lease_token"},
		{"Renew", query("lease", "Renew"), "o.fencing_token = held.fencing_token", "o.lease_token = held.lease_token"},
		{"ParkOnCall", query("ledger", "ParkOnCall"), "j.fencing_token = $5::bigint", "j.lease_token = $6::bigint"},
		{"HoldRate", query("limits", "HoldRate"), "j.fencing_token = $2::bigint", "j.lease_token = $3::bigint"},
		{"Redo", query("finish", "Redo"), "", "c.lease_token = bereft.lease_token"},
		{"Unclaim", query("finish", "Unclaim"), "", "o.lease_token = ANY ($1::bigint[])"},
		{"OustClaim", query("workertest", "OustClaim"), "", "o.lease_token = $2::bigint"},
		{"StaleTags", query("reap", "StaleTags"), "", "j.lease_token = split_part(seen.tag, ':', 4)::bigint"},
		{"GetEffect", query("ledger", "GetEffect"), "", "j.lease_token = e.lease_token"},
		{"InProgress", query("admin_lists", "AdminEffects"), "", "j.lease_token = e.lease_token"},
		{"InDoubt", query("admin_lists", "AdminWalkUnresolved"), "", "j.lease_token = e.lease_token"},
	} {
		if s.fencing != "" {
			guards = append(guards, guard{"fencing token in " + s.statement, owner(s.statement), s.in.ignore(s.fencing)})
		}
		guards = append(guards, guard{"lease token in " + s.statement, owner(s.statement), s.in.ignore(s.lease)})
	}
	judge := file("internal/claim/verdict.go")
	return append(guards,
		guard{"fencing token in Judge", owner("Judge"), judge.replace("job.FencingToken != c.FencingToken", "false")},
		guard{"lease token in Judge", owner("Judge"), judge.replace("job.LeaseToken != c.LeaseToken", "false")},
		guard{"lease token in EndCall", test{"admin", "TestResolveIsRefusedDuringTheCallAndBeatsALateOutcome"},
			query("ledger", "EndCall").ignore("e.lease_token = $9::bigint")},
		guard{"lease token after Once's broken commit", test{"ledger", "TestAnEvictedCallReportsALostLease"},
			file("ledger/once.go").replace("row.LeaseToken == e.claim.LeaseToken", "true")},
		guard{"lease token after an intent's broken commit", test{"ledger", "TestAnEvictedIntentIsNotMistakenForItsSuccessors"},
			file("ledger/external.go").replace("row.LeaseToken == t.claim.LeaseToken", "true")},
	)
}

// lockGuards has both sides of the race between a takeover and a commit.
func lockGuards() (guards []guard) {
	for _, q := range [][2]string{
		{"reap", "Reap"}, {"finish", "Complete"}, {"finish", "Fail"}, {"finish", "Redo"}, {"finish", "Unclaim"},
		{"admin_actions", "AdminLockJobs"}, {"workertest", "OustClaim"},
	} {
		// The weaker lock is the one that a plain UPDATE takes.
		guards = append(guards, guard{"FOR UPDATE in " + q[1], test{"internal/store", "TestNoJobLeavesItsOwnerDuringAGatedCommit/" + q[1]},
			query(q[0], q[1]).replace("FOR UPDATE", "FOR NO KEY UPDATE")})
	}
	unlocked := func(statement string, in place) guard {
		return guard{"FOR KEY SHARE in " + statement, test{"internal/store", "TestNoOwnerWritesDuringATakeover/" + statement},
			in.replace("FOR KEY SHARE", "")}
	}
	return append(guards, unlocked("gate", function("gate")),
		unlocked("ParkOnCall", query("ledger", "ParkOnCall")), unlocked("HoldRate", query("limits", "HoldRate")))
}

func leaseGuards() []guard {
	p6 := test{"test/e2e", "TestP6LeasesOutlastABusyPool"}
	// queued makes a statement wait for a connection of the pool, as it would without a spare one.
	queued := func(in, statement, pool, ctx string) []edit {
		return file(in).replace(statement, "if c, err := "+pool+".Acquire("+ctx+"); err == nil { c.Release() }\n"+statement)
	}
	return []guard{
		{"expiry check in renewal", test{"test/e2e", "TestRenewalNeedsBothTokensAndALiveLease"},
			query("lease", "Renew").ignore("o.lease_expires_at > statement_timestamp()")},
		{"expiry check in a takeover", test{"internal/store", "TestReapLeavesALiveLease"},
			query("reap", "Reap").ignore("o.lease_expires_at <= statement_timestamp()")},
		{"expiry check as a ledger call opens", test{"ledger", "TestAStaleAttemptCannotBeginACall"},
			query("ledger", "OpenEffect").replace("> interval '0'", "IS NOT NULL")},
		{"eviction", test{"test/e2e", "TestP5FrozenWorkerDelaysAJobByOneLease"},
			query("reap", "Evict").replace("pg_terminate_backend(a.pid)", "true")},
		{"eviction's second look at the tag", test{"test/e2e", "TestEvictionSparesABackendThatMovedOn"},
			query("reap", "Evict").ignore("a.application_name = $2::text")},
		{"spare connection for renewal", p6, queued("worker/renew.go", "sent := time.Now()", "k.run.host.Pool", "ctx")},
		{"spare connection for claims and outcomes", p6, queued("worker/round.go", "err := d.control.write(", "d.host.Pool", "d.ctx")},
		{"spare connections' slots in the pool", test{"test/e2e", "TestDefaultConcurrencyIsThePoolLessTwo"},
			file("worker/run.go").replace("r.reserve(background, &loops)", "")},
		{"hand-back of a claim that commits late", test{"worker", "TestAClaimThatCommitsAfterItsConnectionBrokeIsHandedBack"},
			file("worker/round.go").replace("if due && !d.stopping {", "if false {")},
		{"hand-back of a claim that outlasts its lease", test{"worker", "TestAClaimThatOutlastsItsLeaseStartsNoHandler"},
			file("worker/round.go").replace("time.Since(c.sent) >= d.cfg.Lease", "false && time.Since(c.sent) > 0")},
		{"smaller claims after a slow one", test{"worker", "TestASlowClaimHalvesTheNext"},
			file("worker/claim.go").replace("d.resizeClaims(len(c.rows))", "")},
		{"outcomes alone after a failed round", test{"worker", "TestAClaimThatFailsSlowlyBlocksNoOutcome"},
			file("worker/round.go").replace("(!d.roundFailed || len(steps) == 0)", "true")},
	}
}
