package main

func init() { topics = append(topics, effectGuards) }

func effectGuards() []guard {
	const effect = "internal/effect"
	replayed := test{"ledger", "TestAScopedRowStaysWhileAJobThatReplayedItCanRun"}
	return []guard{
		{"effects: pruner's look at the jobs that replayed", replayed, function("keep_used_effect").replace("j.state <> 'completed'", "false")},
		{"effects: unexported fields in a fingerprint", test{"ledger", "TestFingerprintsCompareContentAndNotItsLayout"},
			goFunc(effect, "hiddenFields.walkStruct").replace("hidden || !field.IsExported()", "hidden")},
		{"effects: outcome in ASCII", test{"ledger", "TestAnOutcomeIsRecordedInAnEncodingThatCannotHoldItsText"},
			goFunc(effect, "try.record").replace("end = end.inASCII()", "return backoff.Permanent(err)")},
		{"effects: warning of a reused key", test{"workertest", "TestAKeyUsedTwiceIsAWarningInTheOutcome"},
			goFunc(effect, "trace").replace("== 2 && e.replayed", "== 2 && false")},
		{"effects: warning of a job's own unique key", test{"workertest", "TestASuccessorUnderTheJobsOwnKeyIsAWarning"},
			goFunc("worker", "warnOfOwnKey").replace("Duplicate: true", "Duplicate: false")},
		{"effects: isolation of a hold", test{"worker", "TestHoldRateWorksWhenTheDatabaseDefaultsToRepeatableRead"},
			goFunc("worker", "holdRate").replace("IsoLevel: pgx.ReadCommitted", "")},
		{"effects: tries without a time cap", test{effect, "TestPausesLastAsLongAsTheirContext"},
			goFunc(effect, "Pauses").replace("WithMaxElapsedTime(0)", "WithMaxElapsedTime(15*time.Minute)")},
	}
}
