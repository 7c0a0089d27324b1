package main

func init() { topics = append(topics, callerGuards) }

// callerGuards has the fences of ledger calls outside jobs, and of HTTP requests.
func callerGuards() []guard {
	request := func(name string) test { return test{"idempotency", name} }
	locked := request("TestATakeoverWaitsForACommitThatHasPassedTheGate")
	inDoubt := request("TestACallInDoubtKeepsItsRequest/own_scope")
	return []guard{
		{"caller: With keeps the job's fence", test{"ledger", "TestWithKeepsAJobsFence"},
			goFunc("internal/effect", "WithCaller").replace("b.caller = c", "b = binding{caller: c}")},
		{"caller: With on another database", test{"ledger", "TestWithKeepsAJobsFence"},
			goFunc("internal/effect", "Caller.agreesWith").replace("err == nil && there.Owner", "err == nil || there.Owner")},
		{"caller: call in progress", test{"ledger", "TestACallOutsideAJobIsInProgressAndThenInDoubt"},
			function("caller_live").replace("held_until > clock_timestamp()", "false")},
		{"caller: request's lock in the gate", locked, function("lock_caller").replace("FOR KEY SHARE", "")},
		{"caller: request's lock in a takeover", locked, function("claim_request").replace("FOR UPDATE", "FOR NO KEY UPDATE")},
		{"caller: request's payload", request("TestAnotherPayloadIsRefusedAndTheFirstResponseKept"),
			goFunc("internal/request", "Store.Claim").replace("!row.SamePayload", "false")},
		{"caller: request's caller", request("TestTwoCallersDoNotShareAKey"), goFunc("internal/request", "Scope").replace("[]byte(caller)", "nil")},
		{"caller: running request is not pruned", request("TestARunningRequestIsNotPruned"),
			function("expire_requests").ignore("(r.lease_expires_at > statement_timestamp()) IS NOT TRUE")},
		{"caller: request in doubt is not pruned", inDoubt, function("expire_requests").replace("e.request IS NOT NULL", "false")},
		{"caller: request's named rows are not pruned", request("TestANamedRowOutlastsTheRequestsThatUseIt"),
			function("keep_used_effect").replace("r.status IS NULL", "false")},
	}
}

// requestTokenGuards has every comparison of a request's token.
func requestTokenGuards() []guard {
	stale, owner := test{"idempotency", "TestAStaleServerIsRefusedWhileItsSuccessorRuns"}, test{"idempotency", "TestEachStatementKnowsARequestByItsToken"}
	return []guard{
		{"caller: token in the gate", stale, function("lock_caller").ignore("r.lease_token = lease")},
		{"caller: token in EndRequest", stale, query("EndRequest").ignore("r.lease_token = $5::bigint")},
		{"caller: token in RequestOwner", owner, query("RequestOwner").ignore("r.lease_token = $1::bigint")},
		{"caller: token in a renewal", owner, query("RenewRequests").ignore("o.lease_token = ANY ($1::bigint[])")},
		{"caller: token in a renewal's report", owner, query("RenewRequests").ignore("c.lease_token = held.token")},
		{"caller: token in request_of", owner, function("request_of").ignore("r.lease_token = lease")},
		{"caller: token in caller_live", owner, function("caller_live").ignore("r.lease_token = lease")},
	}
}
