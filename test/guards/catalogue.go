package main

import "slices"

func catalogue() []guard {
	return slices.Concat(ledgerGuards(), tokenGuards(), lockGuards(), leaseGuards())
}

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
		{"doubt that outlasts a refusal", model, goFunc("internal/effect", "perform").replace("notApplied && !t.call.InDoubt", "notApplied")},
		{"second answer for a result that does not decode", test{"admin", "TestAResultOfTheWrongShapeCanBeAnsweredAgain"},
			goFunc("internal/effect", "effect.recordIntent").replace(`decodeProblem(row.Result) != ""`, "false")},
		{"wait for a call in progress", model, goFunc("internal/effect", "effect.recordIntent").replace("row.WriterLive && row.JobID != w.JobID", "false")},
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
		{"Complete", query("Complete"), "o.fencing_token = done.fencing_token", "o.lease_token = done.lease_token"},
		{"Fail", query("Fail"), "c.fencing_token = ended.fencing_token", "c.lease_token = ended.lease_token"},
		{"Renew", query("Renew"), "o.fencing_token = held.fencing_token", "o.lease_token = held.lease_token"},
		{"ParkOnCall", query("ParkOnCall"), "j.fencing_token = $5::bigint", "j.lease_token = $6::bigint"},
		{"HoldRate", query("HoldRate"), "j.fencing_token = $2::bigint", "j.lease_token = $3::bigint"},
		{"ClaimedJobs", query("ClaimedJobs"), "", "j.lease_token = ANY ($1::bigint[])"},
		{"ExpireLease", query("ExpireLease"), "", "o.lease_token = $2::bigint"},
		{"StaleTags", query("StaleTags"), "", "j.lease_token = split_part(seen.tag, ':', 4)::bigint"},
		{"GetEffect", query("GetEffect"), "", "j.lease_token = e.lease_token"},
		{"InProgress", query("AdminEffects"), "", "j.lease_token = e.lease_token"},
		{"InDoubt", query("AdminWalkUnresolved"), "", "j.lease_token = e.lease_token"},
	} {
		if s.fencing != "" {
			guards = append(guards, guard{"fencing token in " + s.statement, owner(s.statement), s.in.ignore(s.fencing)})
		}
		guards = append(guards, guard{"lease token in " + s.statement, owner(s.statement), s.in.ignore(s.lease)})
	}
	ownership := goFunc("internal/lease", "Claim.OwnershipOf")
	return append(guards,
		guard{"fencing token in CheckOwnership", owner("CheckOwnership"), ownership.replace("row.FencingToken != c.FencingToken", "false")},
		guard{"lease token in CheckOwnership", owner("CheckOwnership"), ownership.replace("row.LeaseToken != c.LeaseToken", "false")},
		guard{"lease token in EndCall", test{"admin", "TestResolveIsRefusedDuringTheCallAndBeatsALateOutcome"},
			query("EndCall").ignore("e.lease_token = $9::bigint")},
		guard{"lease token after Once's broken commit", test{"ledger", "TestAnEvictedCallReportsALostLease"},
			goFunc("internal/effect", "effect.once").replace("row.LeaseToken == e.writer.LeaseToken", "true")},
		guard{"lease token after an intent's broken commit", test{"ledger", "TestAnEvictedIntentIsNotMistakenForItsSuccessors"},
			goFunc("internal/effect", "try.commitIntent").replace("row.LeaseToken == t.writer.LeaseToken", "true")},
	)
}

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

func leaseGuards() []guard {
	p6 := test{"test/e2e", "TestP6LeasesOutlastABusyPool"}
	// queued makes a statement wait for a connection of the pool, as it would without a dedicated one.
	queued := func(in place, statement, pool string) []edit {
		return in.replace(statement, "if c, err := "+pool+".Acquire(ctx); err == nil { c.Release() }\n"+statement)
	}
	return []guard{
		{"expiry check in renewal", test{"test/e2e", "TestRenewalNeedsBothTokensAndALiveLease"},
			query("Renew").ignore("o.lease_expires_at > statement_timestamp()")},
		{"expiry check in a takeover", test{"internal/store", "TestReapLeavesALiveLease"},
			query("Reap").ignore("o.lease_expires_at <= statement_timestamp()")},
		{"expiry check as a ledger call opens", test{"ledger", "TestAStaleAttemptCannotBeginACall"},
			query("OpenEffect").replace("> interval '0'", "IS NOT NULL")},
		{"eviction", test{"test/e2e", "TestP5FrozenWorkerDelaysAJobByOneLease"},
			query("Evict").replace("pg_terminate_backend(a.pid)", "true")},
		{"eviction's second look at the tag", test{"test/e2e", "TestEvictionSparesABackendThatMovedOn"},
			query("Evict").ignore("a.application_name = $2::text")},
		{"dedicated connection for renewal", p6, slices.Concat(
			goFunc("internal/engine", "run.start").replace("r.goLoop(ctx, r.renewer.Run)", `r.goLoop(context.WithValue(ctx, "acquire", func() {
				if c, err := r.cfg.Pool.Acquire(ctx); err == nil { c.Release() }
			}), r.renewer.Run)`),
			goFunc("internal/lease", "Renewer.Renew").replace("sent := time.Now()", `ctx.Value("acquire").(func())(); sent := time.Now()`))},
		{"dedicated connection for claims and outcomes", p6,
			queued(goFunc("internal/dispatch", "Dispatcher.round"), "sent := time.Now()", "d.cfg.Pool")},
		{"dedicated connections' slots in the pool", test{"test/e2e", "TestDefaultConcurrencyIsThePoolLessTwo"},
			goFunc("internal/conn", "Budget.Reserve").replace("b.holdSlot(ctx, taken)", "")},
		{"hand-back of a claim that commits late", test{"worker", "TestAClaimThatCommitsAfterItsConnectionBrokeIsHandedBack"},
			goFunc("internal/dispatch", "lostClaims.checked").replace("!now.Before(c.at)", "true")},
		{"hand-back of a claim that outlasts its lease", test{"worker", "TestAClaimThatOutlastsItsLeaseStartsNoHandler"},
			goFunc("internal/dispatch", "Dispatcher.round").replace("time.Since(c.sent) >= d.cfg.Runner.Leases.Duration()", "false && time.Since(c.sent) > 0")},
		{"smaller claims after a slow one", test{"worker", "TestASlowClaimHalvesTheNext"},
			goFunc("internal/dispatch", "claimPace.note").replace("p.size.Succeeded(len(c.rows), p.took)", "")},
		{"outcomes alone after a failed round", test{"worker", "TestAClaimThatFailsSlowlyBlocksNoOutcome"},
			goFunc("internal/dispatch", "Dispatcher.round").replace("(!d.roundFailed || len(steps) == 0)", "true")},
	}
}
