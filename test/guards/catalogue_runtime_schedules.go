package main

func init() { topics = append(topics, runtimeScheduleGuards) }

func runtimeScheduleGuards() []guard {
	fire := query("FireRuntimeSchedules")
	return []guard{
		{"run-time ticks: one that has its job gets no other", test{"worker", "TestRuntimeScheduleKeepsItsLatestTickHoweverLate"},
			fire.ignore("due.tick::timestamptz > s.last_at")},
		{"run-time ticks: a schedule that changed after it was read is left alone", test{"worker", "TestAPlanForARuntimeScheduleThatHasChangedIsDropped"},
			fire.ignore("o.next_at = (p.value ->> 'next_at')::timestamptz")},
		{"run-time ticks: a locked schedule is passed over", test{"worker", "TestLockedAndBrokenRuntimeSchedulesNeitherBlockNorSpin"},
			fire.replace("FOR UPDATE SKIP LOCKED", "FOR UPDATE")},
		{"run-time ticks: Drain waits for all of them", test{"worker", "TestDrainFiresEveryRuntimeScheduleThatIsDue"},
			goFunc("internal/maintain", "RuntimeScheduler.Run").replace("pass.Behind = true", "")},
		{"run-time ticks: an erasure deletes the schedule", test{"test/tenants", "TestErasureDeletesATagsRuntimeSchedules"},
			query("SetRuntimeSchedule").replace("tags = excluded.tags", "tags = s.tags")},
		{"schedule actions: a deploy does not end a pause", test{"worker", "TestPauseOfADeclaredScheduleOutlastsDeploysOfEitherRelease"},
			trigger("keep_paused").replace("next_at, paused_at", "paused_at")},
		{"schedule actions: two operators make one job", test{"admin", "TestTwoOperatorsWhoRunAScheduleTogetherMakeOneJob"},
			goFunc("admin", "RunSchedule").replace("!s.RanAt.Equal(seen.RanAt)", "false")},
	}
}
