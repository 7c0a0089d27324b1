package main

func init() { topics = append(topics, workflowGuards) }

func inWorkflow(name string) test { return test{"workflow", name} }

// workflowGuards has what keeps a wake-up from being missed, and an undo from being lost or repeated.
func workflowGuards() []guard {
	everyEnding := inWorkflow("TestP12EachUndoRunsOnceNewestFirstWhoeverEndsTheJob")
	undone := inWorkflow("TestP12AnotherJobDoesNotReplayUndoneWorkAsDone")
	return []guard{
		{"workflow: a wait that a failover lost", inWorkflow("TestAWaitThatAFailoverLostIsOpenedAgain"),
			query("WakeForLostWaits").replace("j.run_at > statement_timestamp()", "false")},
		{"workflow: an undo that misses its step's scope", inWorkflow("TestAnUndoThatMissesItsStepsScopeDiesAndSaysSo"),
			goFunc("workflow", "Happened").replace("err == nil && !happened", "false")},
		{"workflow: a swallowed wait", inWorkflow("TestWhatAHandlerDoesWithASuspension"),
			goFunc("internal/execute", "Attempt.classify").replace("waiting && err == nil", "false")},
		{"workflow: a real error beside a wait", inWorkflow("TestWhatAHandlerDoesWithASuspension"),
			goFunc("internal/job", "ReasonFor").replace("&& everyBranch(err, isPause)", "")},
		{"workflow: a wake-up while the handler runs", inWorkflow("TestP11ASignalBetweenTheLookAndTheSuspensionIsNotMissed"),
			function("check_wait").replace("j.state <> 'running'", "true")},
		{"workflow: a wake-up while the job is locked", inWorkflow("TestP11ASignalWhileTheJobsRowIsLockedIsNotMissed"),
			function("check_wait").replace("NOT EXISTS (SELECT FROM fencepost.jobs o WHERE o.id = job)", "true")},
		{"workflow: children that end together", inWorkflow("TestP11AParentWakesExactlyOnce"),
			function("check_wait").replace("RETURN committed", "RETURN true")},
		{"workflow: only open waits wake a job", inWorkflow("TestAWaitThatADeployRemovedWakesNothing"),
			function("check_wait").ignore("w.open_token = j.fencing_token")},
		{"workflow: a late signal changes nothing", inWorkflow("TestASignalAndTheTimeoutHaveOneOutcome"),
			function("send_signal").ignore("w.outcome IS NULL")},
		{"workflow: the first signal wins", inWorkflow("TestTheFirstSignalReachesEveryWaiterBeforeAndAfterIt"),
			function("send_signal").ignore("s.sent_at IS NULL")},
		{"workflow: a summary stays as it was read", inWorkflow("TestARetriedChildCountsAgainOnlyUntilTheSummaryIsRead"),
			function("job_retried").ignore("w.outcome IS NULL")},
		{"workflow: a child is not its own ancestor", inWorkflow("TestAChildWhoseUniqueKeyIsTaken"),
			function("add_children").replace("IF twin_id IN (", "IF false AND twin_id IN (")},
		{"workflow: a parked job has not ended", inWorkflow("TestAParkedJobWaitsForTheAnswerBeforeAnyUndo"),
			function("check_ending").replace("fencepost.is_parked(job, j.state)", "false")},
		{"workflow: no retry once undoing has begun", everyEnding,
			function("job_retried").replace("u.undo_job_id IS NOT NULL", "false")},
		{"workflow: an undo releases the next only once", inWorkflow("TestAnUndoThatEndsTwiceReleasesOnlyTheNext"),
			function("pass_on_ending").ignore("NOT u.ended")},
		{"workflow: undone steps are not replayed", undone, goFunc("internal/effect", "effect.matches").replace("row.Undone", "false")},
		{"workflow: a replayed step is marked as undone", inWorkflow("TestP12AStepThatWasReplayedAndThenUndoneIsNotReplayedAgain"),
			query("MarkUndone").replace("j.undoes IS NOT NULL", "false")},
		{"workflow: an undone job is not pruned", inWorkflow("TestAnUndoneJobAndItsStepsOutlastPruningUntilTheUndosHaveEnded"),
			function("job_deleted").replace("j.state <> 'completed'", "false")},
		{"workflow: a dead undo keeps the steps that it asks about", inWorkflow("TestARetriedUndoStillFindsItsStepAfterPruning"),
			function("job_deleted").replace("j.state <> 'completed'", "j.finished_at IS NULL")},
		{"workflow: one follow-up for each death", inWorkflow("TestACheckLeftFromAnEarlierDeathAddsNoFollowUp"),
			function("check_ending").replace("j.fencing_token > ended_token", "false")},
	}
}

// workflowTokenGuards has every comparison of a token that workflows and progress add.
func workflowTokenGuards() []guard {
	stale := inWorkflow("TestAWaitKnowsTheOwnerByBothTokens")
	return []guard{
		{"workflow: fencing token in a wait", stale, function("enter_workflow").ignore("j.fencing_token = fencing")},
		{"workflow: lease token in a wait", stale, function("enter_workflow").ignore("j.lease_token = lease")},
		{"workflow: lease token in StoreProgress", test{"worker", "TestProgressIsStoredWhileTheJobRunsAndOnlyForItsOwner"},
			query("StoreProgress").ignore("c.lease_token = reported.lease_token")},
	}
}
