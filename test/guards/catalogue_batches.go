package main

func init() { topics = append(topics, batchGuards) }

func batchTest(name string) test { return test{"test/batches", name} }

// batchGuards has what keeps the jobs of a batch apart.
func batchGuards() []guard {
	const effect, execute = "internal/effect", "internal/execute"
	badJob, kept := batchTest("TestP13OnlyTheBadJobSpendsAttempts/error"), batchTest("TestEveryJobThatReliesOnARowKeepsItFromThePruner")
	return []guard{
		{"batch: each row names its own job", batchTest("TestP13NothingOfALostMemberCommits/jobs/cancelled"),
			goFunc(effect, "each.open").replace("w := it.owner.Writer()", "w := c.writer")},
		{"batch: Once is fenced by every job", batchTest("TestP13NothingOfALostMemberCommits/Once/cancelled"),
			goFunc(effect, "effect.open").replace("ok && err == nil", "ok && false")},
		{"batch: FOR KEY SHARE in fence_jobs", batchTest("TestACommitWaitsForTheTakeoverOfAnyMember"), function("fence_jobs").replace("FOR KEY SHARE", "")},
		{"batch: keys are taken in order", batchTest("TestOppositeOrdersTakeTheirKeysInOneOrder"),
			goFunc(effect, "newEach").replace("cmp.Compare(a.scope, b.scope)", "0")},
		{"batch: a deadlock is tried again", batchTest("TestADeadlockOnTheFunctionsRowsDoesNotReachTheCaller"),
			goFunc(effect, "runOnceEach").replace("range deadlockTries", "range 1")},
		{"batch: an unscoped call is refused", batchTest("TestCallsForOneJobNeedForJob"), goFunc(effect, "newEffect").replace("batch &&", "batch && false &&")},
		{"batch: replays keep their rows", kept, goFunc(effect, "each.users").replace("len(users.Scopes) > 0", "false")},
		{"batch: a completion checks the job's effect", batchTest("TestAJobWhoseEffectWasLostDoesNotComplete"),
			goFunc(effect, "runOnceEach").replace("it.owner.Calls()", "c.owner.Calls()")},
		{"batch: an item without an answer is in doubt", batchTest("TestP13OnlyTheUnknownItemsAreInDoubt"),
			goFunc(effect, "externalEach.perform").replace("err = errUnanswered", "")},
		{"batch: outcomes outlast a lost member", batchTest("TestACancelDuringTheCallPutsNoOtherItemInDoubt"),
			goFunc(effect, "externalEach.recordAll").replace("case limit.Err() == nil:", "case false:")},
		{"batch: no outcome inside a ledger call", batchTest("TestAJobThatFailsInsideOnceEachIsNotRecordedAsDone"),
			goFunc("worker", "SetOutcome").replace("inside {", "inside && false {")},
		{"batch: a failed batch is split", badJob, goFunc(execute, "blame").replace("len(attempts) == 1", "true")},
		{"batch: middleware cannot complete a regrouped job", batchTest("TestMiddlewareSeesEachJobAndItsOutcome"),
			goFunc("worker", "batchWork.throughMiddleware").replace("!execute.IsRegroup(each[in.index])", "true")},
		{"batch: suspects run by themselves", batchTest("TestSuspectsOfCrashesRunByThemselves"),
			goFunc("internal/dispatch", "Dispatcher.start").replace("group == noGroup || d.stopping", "true")},
	}
}

// batchTokenGuards has the comparisons of tokens for the jobs that share an item.
func batchTokenGuards() []guard {
	const lost = "TestP13NothingOfALostMemberCommits/other_items/"
	return []guard{
		{"batch: fencing token in fence_jobs", batchTest(lost + "fencing_token"), function("fence_jobs").ignore("j.fencing_token = fencing[i]")},
		{"batch: lease token in fence_jobs", batchTest(lost + "lease_token"), function("fence_jobs").ignore("j.lease_token = leases[i]")},
	}
}
