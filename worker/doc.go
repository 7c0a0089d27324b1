// Package worker enqueues background jobs in PostgreSQL and runs them.
//
// A [Kind] names a type of job and enqueues it, inside your own transaction if
// you pass one. A [Worker] claims the kinds given to [Handle] under a lease,
// which it renews while the handler runs. If the worker crashes or freezes, the
// lease expires and another worker takes the job over with a higher fencing token.
//
// A handler may therefore run more than once, and briefly twice at a time. Put
// its side effects in the calls of package ledger, which fence out the older
// attempt and skip what is already done.
package worker
