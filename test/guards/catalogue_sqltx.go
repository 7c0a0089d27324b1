package main

func init() { topics = append(topics, sqlTxGuards) }

func sqlTxGuards() []guard {
	const effect = "internal/effect"
	ending := test{"ledger", "TestEndingASQLTxCommitsNothing"}
	elsewhere := test{"ledger", "TestOnceSQLRefusesAnotherDatabase"}
	cancelled := test{"ledger", "TestOnceSQLAndACancelledContext"}
	return []guard{
		{"OnceSQL's check of the database", elsewhere, goFunc(effect, "checkSameDatabase").replace("got != want", "false")},
		{"OnceSQL's check of the database, for each pool", elsewhere,
			goFunc(effect, "checkSameDatabase").replace("weak.Make(env.Pool)", "weak.Pointer[pgxpool.Pool]{}")},
		{"OnceSQL's check of the database, against a clone", test{"ledger", "TestOnceSQLRefusesACloneOfTheServer"},
			query("DatabaseIdentity").replace("extract(epoch FROM pg_catalog.pg_postmaster_start_time())", "0")},
		{"OnceSQL's check of the database, after a restart", test{"ledger", "TestTheFirstOnceSQLGoesThroughSpoiledConnections"},
			goFunc(effect, "identityOf").replace("open == 0", "true")},
		{"OnceSQL's refusal of an ended *sql.Tx", ending, goFunc(effect, "effect.once").replace("errors.Is(err, sql.ErrTxDone)", "false")},
		{"OnceSQL's result, only inside the transaction", test{"ledger", "TestOnceValueSQLStoresNoResultAfterARollback"},
			query("StoreResult").replace("current_setting('fencepost.gate', true) = 'open'", "true")},
		{"OnceSQL's look at the transaction after an error", ending, goFunc(effect, "sqlTx.endedByUser").replace("!inLedger", "!inLedger && false")},
		{"OnceSQL's notice of a lost connection", test{"ledger", "TestOnceSQLFindsACommitWhoseReplyWasLost"},
			goFunc(effect, "sqlTx.release").replace("t.conn.PingContext(ctx) == nil", "true")},
		{"OnceSQL's closing of a read-only connection", test{"ledger", "TestOnceSQLGoesThroughSpoiledConnections"},
			goFunc(effect, "sqlTx.release").replace("!discard", "true")},
		{"OnceSQL's commit after a cancellation", cancelled,
			goFunc(effect, "sqlTx.begin").replace("context.WithoutCancel(ctx)", "ctx")},
		{"OnceSQL's context error from lib/pq", cancelled,
			goFunc("internal/store", "WithContextError").replace("Code(err) == CodeCanceled", "false")},
		{"OnceSQL's snooze at a full server", test{"ledger", "TestOnceSQLSnoozesWhileTheServerRefusesConnections"},
			goFunc("internal/conn", "SnoozeIfRefused").replace("code != codeTooManyConnections", "true")},
		{"OnceSQL's isolation level", test{"ledger", "TestOnceSQLRivalsWaitAndGetOneResult"},
			goFunc(effect, "sqlTx.begin").replace("sqlLevels[level]", "sql.LevelDefault")},
	}
}
