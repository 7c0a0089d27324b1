package main

func init() { topics = append(topics, outsideGuards) }

// outsideGuards has the rules for claiming and ending a request, and what frees a frozen caller's locks.
func outsideGuards() []guard {
	model := test{"test/model", "TestTheDatabaseFollowsTheModelOutsideJobs"}
	return []guard{
		{"outside a job: the gate", model, function("gate").replace("fencepost.lock_caller(NEW.fencing_token, NEW.lease_token)", "true")},
		{"outside a job: the seal", test{"ledger", "TestAnEarlyCommitOutsideAJobCommitsNothing"},
			function("gate").replace("current_setting('fencepost.gate') <> 'sealed'", "NEW.job_id <> 0 AND current_setting('fencepost.gate') <> 'sealed'")},
		{"outside a job: a stale request's next call", model, function("enter_as_caller").replace("fencepost.request_of(lease) IS NOT NULL", "true")},
		{"outside a job: a live request is not taken", model, function("claim_request").replace("seen.lease_expires_at > statement_timestamp()", "false")},
		{"outside a job: a finished request is not run", model, function("claim_request").replace("r.status IS NULL", "true")},
		{"outside a job: a response needs its effects", model, query("EndRequest").replace("IS DISTINCT FROM 'done'", "= ''")},
		{"outside a job: no response while in doubt", test{"idempotency", "TestAnAnswerAboutACallInDoubtIsNotStored"},
			goFunc("idempotency", "middleware.run").replace("!attempt.Calls().Unsettled()", "true")},
		{"outside a job: no response without a result", test{"admin", "TestAnAnswerReachesTheRetryOfACallOutsideAJob"},
			goFunc("internal/effect", "try.errorOf").replace("t.owner.Calls().addUnsettled(ID(t.id()))", "")},
		{"outside a job: eviction of a request", test{"idempotency", "TestAFrozenServerIsFencedOut"},
			query("EvictRequest").replace("pg_terminate_backend(a.pid)", "false")},
		{"outside a job: eviction of a caller", test{"ledger", "TestAWorkerEvictsAnOverdueCallerThatIsNotIdle"},
			function("tag_deadline").replace("'fencepost:until:'", "'untagged:'")},
	}
}
