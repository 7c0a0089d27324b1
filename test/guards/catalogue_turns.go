package main

func init() { topics = append(topics, turnGuards) }

func turnGuards() []guard {
	large := test{"internal/store", "TestALargeStatementPaysEveryStartAndWakesEveryKey"}
	return []guard{
		{"every start of a statement pays its rate", large,
			function("pass_turns").replace("sum(r.step)", "max(r.step)")},
		{"a start is paid once", large,
			function("pass_turns").replace("PERFORM set_config('fencepost.changes', '', true);", "")},
		{"a key's turns are read from the kind's first", test{"internal/store", "TestLimitedClaimsUnderAnOldSnapshot/concurrency,_100_keys"},
			function("turns_of").replace("fencepost.turns_from(kind_name)", "'-infinity'")},
		{"skipped dead jobs are not read", test{"internal/store", "TestLimitedClaimsStayCheapBesideKeysThatCannotStart/dead_jobs_that_are_skipped"},
			function("next_in_line").replace("(j.fencing_token = 0) >= true", "true")},
	}
}
