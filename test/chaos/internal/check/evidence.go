// Package check judges a chaos run from what it left behind: the application's tables, an audit
// trail kept by triggers, the provider's log and the run's own notes. It imports nothing of
// Fencepost, so that a mistake there cannot repeat itself here.
package check

import "time"

// The kinds of job that have rules of their own.
const (
	Transfer = "transfer" // moves money
	Charge   = "charge"   // calls a provider that honours idempotency keys
	Mail     = "mail"     // calls one that does not, at most once
	Refresh  = "refresh"  // is unique by its key
	Export   = "export"   // has a rate and concurrency limits
	Posting  = "posting"  // is ordered by its key
	Tick     = "tick"     // is scheduled every second
	Poison   = "poison"   // kills its process, and has no order
	Meter    = "meter"    // runs in batches
	Notice   = "notice"   // runs in batches, and calls the provider that Charge calls
	Journey  = "journey"  // sleeps, and waits for a signal and for two children
	Part     = "part"     // is the child of a journey, and has no order
	Saga     = "saga"     // registers two undos
	Undo     = "undo"     // takes back a step of a saga, and has no order
	Payment  = "payment"  // shares a step with HTTP requests and with callers outside jobs
	Profile  = "profile"  // has a tag, which is erased
)

// The keys of orders that are meant to go another way.
const (
	Impatient = "impatient" // a journey whose wait for the signal has a timeout
	Doomed    = "doomed"    // a saga that gives up after its steps
)

// The names of steps. Those that end in a hyphen are followed by 0 or 1.
const (
	StepStart    = "start"    // of a journey, before its sleep
	StepSlept    = "slept"    // after that sleep
	StepPart     = "part-"    // by a child; the first sends its value as the signal
	StepSignal   = "signal"   // holds the signal's payload, or zero for a timeout
	StepChildren = "children" // holds the sum of the children's results
	StepDo       = "do-"      // of a saga
	StepUndo     = "undo-"    // holds the value that the undo found for its step, or zero
	StepPay      = "pay"      // is shared by all who deliver a payment
	StepRequest  = "request"  // belongs to one HTTP request
	StepProfile  = "profile"  // has a result to erase
)

// Secret is in args, results, payloads, errors and responses, all of which must be stored encrypted.
const Secret = "the-planted-secret"

// Evidence is all that is known of a run. Every time in it is from one machine's clock.
type Evidence struct {
	Rules Rules
	Tables
	Notes
	// Sends is the provider's log.
	Sends []Send
	// Voided holds the keys of which the provider told an operator that nothing had happened.
	Voided map[string]bool
}

// Rules are the figures that the run was held to.
type Rules struct {
	Accounts       int
	OpeningBalance int64
	// A dead worker's job must be taken within Grace of the end of its Lease, and be due again
	// within Backoff of that.
	Lease, Grace, Backoff time.Duration
	// Beat is what one of a witness's beats counts for.
	Beat time.Duration
	// Nap is how long a journey sleeps.
	Nap time.Duration
	// These are the limits of Export. Rate is in starts a second.
	Concurrency, KeyConcurrency, Rate, Burst int
}

// Tables is what the database holds at the end.
type Tables struct {
	Balances    map[int32]int64
	Orders      []Order
	Jobs        []Job
	Effects     []Effect
	Transitions []Transition // oldest first
	Intents     []Intent     // oldest first
	Steps       []Step
	// Plain names the tables that hold Secret as text or as bytes.
	Plain []string
	// Remains lists the data of profiles that is still stored.
	Remains []Remnant
}

// Order is a piece of work that the application asked for. Orders with one Ref want one effect.
type Order struct {
	Batch, Ref int64
	Kind       string
	Job        int64
	// Duplicate is true if Job was there already, and held the unique Key.
	Duplicate    bool
	Key          string
	Payer, Payee int32
	Amount       int64
	Committed    time.Time
}

// Job is a job's last state. Tick is its scheduled time in Unix seconds, or zero; the effect of
// such a job has the Ref -Tick.
type Job struct {
	ID          int64
	Kind, State string
	Tick        int64
}

// Effect is a row that a handler wrote through the ledger.
type Effect struct {
	Ref, Job, Token int64
	PID             int
	Receipt         int64
	Committed       time.Time
}

// Step is a row that was written through the ledger on the way to an order's effect. Job is zero
// outside a job. Unless its name says otherwise, Value differs each time that the step's function runs.
type Step struct {
	Ref        int64
	Name       string
	Job, Token int64
	PID        int
	Value      int64
	Committed  time.Time
}

// Remnant is data of the profile Ref in one of Fencepost's tables.
type Remnant struct {
	Ref   int64
	Table string
}

// Transition is a change of a job's state, by a statement that began at Asked and made it at At.
type Transition struct {
	Job, Token int64
	Was, State string
	Asked, At  time.Time
	// PID is that of the lease's owner, and Expires the end of the lease that the job had.
	PID            int
	Expires, RunAt time.Time
	// Event is what the change added to the job's history.
	Event string
	// Spent is true if the job has no attempt left.
	Spent bool
	// Charged is true if the attempt was spent on an error of the handler.
	Charged bool
}

// Intent is a committed intent to make a call. Was is the call's state before, if it had one.
type Intent struct {
	Job, Token int64
	Key, Was   string
	Committed  time.Time
}

// Send is a request that reached the provider.
type Send struct {
	Kind            string
	Ref, Job, Token int64
	PID             int
	Key             string
	InDoubt         bool
	// Began is before the handler entered the ledger, and Arrived when the provider had the request.
	Began, Arrived time.Time
	// Receipt names the effect that the request had, or that its key had before; zero is none.
	Receipt int64
	// Refused is true if the provider answered that it had done nothing.
	Refused bool
}

// Notes is what the run wrote down as it went.
type Notes struct {
	Batches []Batch
	// Sightings are the values that handlers and clients were given for steps.
	Sightings []Sighting
	Failures  []Failure
	Erasures  []Erasure
	// Unanswered holds the Refs of deliveries and erasures that were given up.
	Unanswered []int64
	// Losses are the spans in which commits may be gone, because a standby that lacked them was promoted.
	Losses []Span
	// Cuts are the moments, one in each of those spans, after which nothing reached the standby.
	Cuts  []time.Time
	Kills []Kill
	// Holds are the spans in which a dead or frozen worker's transaction was seen to stay open.
	Holds []Span
	// Starvations are the times that a handler took all of its worker's connections.
	Starvations []Starvation
	// Beats holds, for each worker process, the times at which it had slept for Rules.Beat and then
	// committed a write, while no fault was aimed at it.
	Beats [][]time.Time
	// Releases gives the release that each process ran, and Introduced the first to handle a kind.
	Releases   map[int]int
	Introduced map[string]int
	// Struck counts each kind of fault that was planned by the times that it was seen to strike.
	Struck map[string]int
	// Abandoned names the planned faults that could not be made to strike.
	Abandoned []string
	// Calm is when the faults stopped.
	Calm time.Time
}

// Span is a stretch of time.
type Span struct{ From, To time.Time }

// Batch is a transaction that enqueued jobs. If it was neither acknowledged nor rolled back, its
// outcome is unknown.
type Batch struct {
	ID     int64
	Orders int
	Span
	Acknowledged, RolledBack bool
}

// Sighting is the Value that someone was given for a step, or for the wait that the step records.
type Sighting struct {
	Ref   int64
	Name  string
	Value int64
	Span
}

// Failure is an error that a handler had for one job. That of a whole batch is not one.
type Failure struct {
	Job, Token int64
	At         time.Time
	// Refused is true if the server had no connection to give.
	Refused bool
	// Erased is true if a step's result had been erased.
	Erased bool
}

// Erasure is the erasure of a profile. Its span runs from a request for the profile, through the
// erasure, to the replays of that request and of the job's step.
type Erasure struct {
	Ref int64
	Span
	// Done is when the erasure was reported complete.
	Done time.Time
	// Ran is true if the replay of the step ran its function, and Revealed if either replay gave a result.
	Ran, Revealed bool
}

// Starvation is a span in which the handler of a job held every connection of its worker's pool.
type Starvation struct {
	Job, Token int64
	Span
	// Beats are the worker's own.
	Beats []time.Time
}

// Kill is the death of a worker process.
type Kill struct {
	PID int
	At  time.Time
}
