// Package fencepost runs background jobs from PostgreSQL, and makes their side
// effects safe to retry. It exports nothing itself; import its packages:
//
//   - migrations creates the schema.
//   - worker declares kinds of job, enqueues them and runs them.
//   - ledger makes a database write happen once, and tracks external calls, which stay at-least-once.
//   - retry sets the delays between attempts.
//   - admin, dashboard and telemetry are for operators.
//   - workertest runs handlers in tests, with crashes and takeovers.
package fencepost
