package main

func init() { topics = append(topics, healthGuards) }

func healthGuards() []guard {
	backlog := test{"internal/report", "TestABlockedObserverKeepsABoundedBacklogInOrder"}
	return []guard{
		{"bound on queued reports", backlog,
			goFunc("internal/report", "queue.add").replace("len(q.waiting) >= mostQueued", "false")},
		{"delivery of reports before a run returns", test{"internal/engine", "TestRunOneDeliversItsLogBeforeItReturns"},
			goFunc("internal/engine", "run.stop").replace("r.cfg.Report.Flush()", "")},
		{"one wait for a blocked callback", test{"internal/report", "TestABlockedLedgerCallCostsOneWait"},
			goFunc("internal/report", "Caller.Try").replace("c.overdue.Load() > 0", "false")},
		{"bounded wait for a retry policy", test{"test/e2e", "TestP9BlockedRetryPolicyHoldsUpNoTimeout"},
			goFunc("internal/execute", "Execution.Abandon").replace("x.classifyAbandoned(cause)", "x.classify(errIgnored, cause, x.handler.Rules)")},
		{"bounded wait for a limit key", test{"test/e2e", "TestP9BlockedLimitKeyHoldsUpNoOtherKind"},
			goFunc("internal/dispatch", "newBackfill").replace("Patience: keyPatience", "Patience: time.Hour")},
		{"wait for a connection", test{"test/e2e", "TestP9JobsWaitForAServerThatIsOutOfConnections"},
			goFunc("internal/conn", "Borrower.Acquire").replace("refused(err)", "false")},
		{"time left after a wait for a connection", test{"internal/conn", "TestBorrowerGivesUpWhileTheCallerStillHasTime"},
			goFunc("internal/conn", "Borrower.Acquire").replace("time.Until(deadline)/2", "time.Until(deadline)")},
		{"room for the worker's own connections", test{"test/e2e", "TestP9ThePoolMakesRoomForTheWorkersOwnConnections"},
			goFunc("internal/conn", "Dedicated.startDial").replace("c.MakeRoom != nil", "false")},
		{"wait for every OnDead call", test{"internal/ondead", "TestWaitMakesEveryCallOrSaysHowManyItSkipped"},
			goFunc("internal/ondead", "Runner.Wait").replace("var graceOver <-chan time.Time", "graceOver := time.After(patience)")},
		{"activity of a failed heartbeat", test{"internal/maintain", "TestActivityOutlastsAFailedHeartbeat"},
			goFunc("internal/maintain", "Heartbeat.write").replace("h.Activity.takeBack(params)", "")},
		{"eviction as the role that logged in", test{"test/e2e", "TestALoginThatSwitchesRoleEvicts"},
			query("ActAsLogin").replace("'none'", "current_user")},
	}
}
