package main

func init() { topics = append(topics, encryptionGuards) }

func encryptionGuards() []guard {
	const effect, crypt, request = "internal/effect", "internal/crypt", "internal/request"
	in := func(name string) test { return test{"encryption", name} }
	dump, rotation := in("TestAPlantedSecretIsInNoDumpAndNoLog"), in("TestPlainAndOldRowsOpenAndMatchAfterRotation")
	leaves, callers := in("TestAWorkerWithoutTheKeyLeavesTheJob"), in("TestCallersWithoutTheKeyRepeatNothing")
	return []guard{
		{"encryption of args", dump, goFunc("internal/enqueue", "Insert").replace("kind.Keys, jobs[i].Args", "nil, jobs[i].Args")},
		{"encryption of a schedule's args", dump, goFunc("internal/engine", "Engine.AddSchedule").replace("e.cfg.Keys", "nil")},
		{"encryption of a run-time schedule's args", dump, goFunc("worker", "SetSchedule").replace("KeysFor(ctx, db)", "KeysFor(ctx, nil)")},
		{"encryption of a job's result", dump, goFunc("internal/execute", "Attempt.SetResult").replace("a.Env().Keys", "nil")},
		{"encryption of a job's error", dump, goFunc("internal/dispatch", "outcomeBatch.add").replace("p.Env().Keys.EncryptText(out.Message)", "p.Outcome.Message")},
		{"encryption of Once's result", dump, goFunc(effect, "effect.once").replace("e.keys, result", "nil, result")},
		{"encryption of a call's result", dump, goFunc(effect, "writeEndings").replace("t.keys, end.result", "nil, end.result")},
		{"encryption of a call's error", dump, goFunc(effect, "writeEndings").replace("t.keys.EncryptText(end.message)", "end.message")},
		{"encryption of a batch's results", dump, goFunc(effect, "each.single").replace("c.keys", "nil")},
		{"encryption of a fingerprint", dump, goFunc(effect, "Fingerprint.stored").replace("k == nil", "true")},
		{"encryption of a signal", dump, goFunc("workflow", "Signal.Send").replace("effect.KeysFor(ctx, db)", "effect.KeysFor(context.Background(), nil)")},
		{"encryption of an operator's JSON", dump, goFunc("admin", "withKeys").replace("ctx, db", "ctx, nil")},
		{"encryption of a response", dump, goFunc(request, "encryptResponse").replace("k == nil", "true")},
		{"encryption of a request's fingerprint", dump, goFunc(request, "storedFingerprint").replace("k == nil", "true")},
		{"encryption: no error text in the log", dump, goFunc(crypt, "Keys.ForLog").replace("k == nil", "true")},
		{"encryption: a follow-up gets the whole error", dump, function("check_ending").replace("THEN 4096", "THEN 1000")},
		{"encryption: no handler runs without the key", leaves,
			goFunc("internal/execute", "Attempt.DecryptArgs").replace(`nil, fmt.Errorf("fencepost: the job's args: %w", err)`, `fmt.Append(nil, "{}"), nil`)},
		{"encryption: a missing key spends no attempt", leaves,
			goFunc(crypt, "NoKeyError.Unwrap").replace("job.SnoozeError{Delay: noKeyDelay}", "job.PanicError{}")},
		{"encryption: a missing key settles no request", callers, goFunc(effect, "effect.decrypt").replace("e.owner.Calls().addUnsettled(ID(e.id()))", "")},
		{"encryption: a missing key gives no limit key", in("TestOnlyAWorkerWithTheKeyGivesALimitKey"),
			goFunc("internal/dispatch", "backfill.keyOf").replace(`"", false`, `"", true`)},
		{"encryption: the first release claims no encrypted job", in("TestAWorkerOfTheFirstReleaseCannotClaimAnEncryptedJob"),
			trigger("keep_encrypted_queued").replace("OLD.state = 'queued'", "false")},
		{"encryption: a ledger fingerprint is compared", rotation, goFunc(effect, "effect.decrypt").replace(`strings.Cut(hashes, " ")`, `strings.Cut(hashes[:0], " ")`)},
		{"encryption: a request's fingerprint is compared", rotation, goFunc(request, "sameFingerprint").replace("bytes.Equal(stored, fingerprint)", "bytes.Equal(nil, nil)")},
		{"encryption: a worker refuses keys that its pool lacks", in("TestKeysInAContextAreNeverPassedOver"),
			goFunc("internal/engine", "run.start").replace("r.cfg.Keys == nil", "false")},
	}
}
