// Package workertest helps to test handlers against a real database.
//
// [Run] makes one attempt at a job and [RunToEnd] sees it through, skipping
// the time for which a workflow waits. [RunWithEvents] adds what happens meanwhile,
// such as a signal on the third day. [Enqueued] and
// [AssertEnqueued] show what is waiting, and [MakeDue] skips the wait. [Sweep]
// reruns a job with a crash and with a takeover at every ledger boundary, and
// says where an invariant broke. [SweepRequest] does the same for an HTTP request
// under package idempotency, and [SweepCaller] for code under ledger.With.
//
// Jobs take the worker's real path: claim, middleware, handler, ledger and stored
// outcome. Give each test a database of its own, with no worker running on it.
package workertest
