package main

import "slices"

func init() { topics = append(topics, leaseGuards) }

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
