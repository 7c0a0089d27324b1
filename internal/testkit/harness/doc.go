// Package harness runs real workers on a private PostgreSQL database for one test. This test takes
// a job away from its worker, and checks that the worker can no longer write:
//
//	func TestMain(m *testing.M) { testdb.Main(m) }
//
//	func TestTakeover(t *testing.T) {
//		t.Parallel()
//		e := harness.New(t)
//		id := e.Enqueue()
//		e.Start(harness.OneSlotNoPoll, e.Steered)
//		stale := e.NextAttempt()
//
//		e.ExpireLease(id)
//		e.Start(worker.Config{}, harness.Charge)
//		e.AwaitJob(id, "completed attempt=2 token=2")
//
//		harness.WantIs(t, stale.Charge(), ledger.ErrLeaseLost)
//		e.WantCharges(id, "2")
//	}
//
// An [Env] is the database, a record of its workers' logs, and one kind of job. Its methods run SQL,
// open pools that the test can break, enqueue jobs and start workers. [Env.Steered] is a handler that
// hands each [Attempt] to the test, which then decides what the attempt writes and when it returns.
//
// A test that has kinds of its own builds a worker with [NewWorker], registers them, and passes the
// worker to [Run], [Start] or [Drain]. What only one package needs, such as running the CLI, belongs
// in that package's tests, in a type that embeds *Env.
//
// Every helper follows the same rules:
//
//   - A failure ends the test, so call helpers from the test's goroutine. [Charge], [InsertCharge],
//     [Succeed] and [Env.Steered] are for handlers.
//   - Want checks now. Await polls, and gives up after a minute.
//   - Whatever a helper opens or starts is closed or stopped when the test ends.
//
// The harness uses only the library's public API and its tables.
package harness
