package main

func init() { topics = append(topics, debounceGuards, declarationGuards, scheduleGuards) }

func debounceGuards() []guard {
	start := function("start_debounced")
	return []guard{
		{"a debounced job waits for the running one", test{"worker", "TestDebounceWaitsForTheRunningJob/plain"},
			start.replace("o.state = 'running' OR", "")},
		{"a half-done debounced job finishes first", test{"worker", "TestDebounceLetsAHalfDoneJobFinishFirst/failure"},
			start.replace("e.state <> 'not_applied'", "false")},
		{"a superseded job is never queued", test{"worker", "TestDebounceRetryByAnOperatorNeverUndoesNewerArgs/dead"},
			trigger("cancel_superseded").replace("NEW.superseded_by IS NOT NULL", "false")},
		{"a release keeps a later change's delay", test{"worker", "TestDebounceKeepsTheDelayOfAChangeThatCameWhileItWaited"},
			function("release_debounced").ignore("w.run_at = w.held_until")},
	}
}

func declarationGuards() []guard {
	return []guard{
		{"a limited job heeds its own queue's pause", test{"worker", "TestLimitChangeKeepsPauses/keeps_them"},
			function("drop_paused").replace("cardinality(paused) > 0", "false")},
		{"outdated keys are dropped", test{"worker", "TestLimitDroppedKeyMakesOneOrder"},
			function("drop_outdated_keys").replace("ELSIF k.ordered", "ELSIF false")},
		{"a moved kind leaves its old workers", test{"worker", "TestLimitedKindLeavesTheWorkersOfItsOldQueue"},
			query("Claim").ignore("cardinality(w.queues) = 0")},
		{"an outranked key gives up its turn", test{"worker", "TestLimitLowPriorityKeyDoesNotHideAnUrgentOne"},
			query("Claim").replace("WHERE c.limited", "WHERE false")},
	}
}

func scheduleGuards() []guard {
	return []guard{
		{"a redefined schedule loses its unique key", test{"worker", "TestScheduleThatAReleasedWorkerRedefinesIsNotUnique"},
			function("put_ticks").replace("s.unique_by IS DISTINCT FROM s.declared_by", "false")},
		{"workers that start together share one job", test{"worker", "TestRunOnStartMakesOneJobForWorkersThatStartTogether"},
			query("RunScheduleOnStart").ignore("(s.started_at > statement_timestamp() - interval '1 minute') IS NOT TRUE")},
	}
}
