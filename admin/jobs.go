package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// The states of a job.
const (
	StateQueued    = "queued"
	StateRunning   = "running"
	StateCompleted = "completed"
	StateDead      = "dead"
	StateCancelled = "cancelled"
)

// The statuses of a queued job.
const (
	// StatusDue means that its time has come, though a limit or a pause may hold it back.
	StatusDue = "due"
	// StatusScheduled means that it has a later time.
	StatusScheduled = "scheduled"
	// StatusRetrying means that it is scheduled, and has failed an attempt.
	StatusRetrying = "retrying"
	// StatusWaiting means that it sleeps, or waits for a signal or for its children.
	StatusWaiting = "waiting"
)

// Job is a stored job. A time that does not apply is zero.
type Job struct {
	ID           int64  `json:"id"`
	Kind         string `json:"kind"`
	Queue        string `json:"queue"`
	State        string `json:"state"`
	Priority     int    `json:"priority"`
	Attempt      int    `json:"attempt"`
	MaxAttempts  int    `json:"max_attempts"`
	FencingToken int64  `json:"fencing_token"`
	// Args is nil in a list if it takes more than 2 kB to store; [GetJob] has it.
	Args      json.RawMessage   `json:"args,omitempty"`
	Metadata  map[string]string `json:"metadata,omitempty"`
	UniqueKey string            `json:"unique_key,omitempty"`
	LimitKey  string            `json:"limit_key,omitempty"`
	// Owner is the worker that runs the job, or that ran it last.
	Owner string `json:"owner,omitempty"`
	// LastError is the message of the latest attempt that left one.
	LastError      string    `json:"last_error,omitempty"`
	CreatedAt      time.Time `json:"created_at"`
	RunAt          time.Time `json:"run_at"`
	StartedAt      time.Time `json:"started_at,omitzero"`
	FinishedAt     time.Time `json:"finished_at,omitzero"`
	LeaseExpiresAt time.Time `json:"lease_expires_at,omitzero"`
	// TickAt is the tick of the schedule that the job stands for.
	TickAt time.Time `json:"tick_at,omitzero"`
	// Status is "due", "scheduled", "retrying" or "waiting" for a queued job, and otherwise its State.
	Status string `json:"status"`
	// Paused is true for a queued job whose queue is paused. PausedUntil is zero if the pause lasts until [Resume].
	Paused      bool      `json:"paused,omitempty"`
	PausedUntil time.Time `json:"paused_until,omitzero"`
	// WaitingFor holds a waiting job's open waits; in a list, up to ten. If none has a deadline, RunAt is a century away.
	WaitingFor []Wait `json:"waiting_for,omitempty"`
	// Progress is nil if the job has reported none.
	Progress *Progress `json:"progress,omitempty"`
	// Undoes is set on an undo, to the job whose work it takes back.
	Undoes int64 `json:"undoes,omitempty"`
	// Tags holds those given with worker.Tag and those inherited, sorted.
	Tags []string `json:"tags,omitempty"`
	// ErasedAt is when [Erase] removed the job's data.
	ErasedAt time.Time `json:"erased_at,omitzero"`
}

// JobDetail is a job with all that is known of its past, oldest first.
type JobDetail struct {
	Job
	// History holds the latest twenty setbacks and operator actions.
	History []Event `json:"history"`
	// Attempts holds those that History tells of, and a running or successful one.
	Attempts []Attempt `json:"attempts"`
	// Effects holds the first 1,000 ledger rows that the job wrote last or is
	// parked on. [ListEffects] pages through more.
	Effects []Effect `json:"effects"`
	// Result is what a completed job gave to worker.SetResult.
	Result json.RawMessage `json:"result,omitempty"`
	// Waits holds up to 1,000 of the job's waits. With Effects, they are its steps.
	Waits []Wait `json:"waits,omitempty"`
	// Parents holds the job that spawned this one, and any other that spawned a child with its unique key.
	Parents []Parent `json:"parents,omitempty"`
	// Children holds the first twenty. [ListChildren] goes on from its Next.
	Children Page[Child] `json:"children,omitzero"`
	// Undos holds up to 1,000, in the order that they run: newest first.
	Undos []Undo `json:"undos,omitempty"`
}

// Event is an entry in a job's history.
type Event struct {
	// Name is how an attempt ended, such as "lease_expired", or one of
	// "cancelled_by_operator", "retried", "run_now", "rescheduled" and "resolved".
	Name         string    `json:"event"`
	At           time.Time `json:"at"`
	FencingToken int64     `json:"token"`
	Attempt      int       `json:"attempt"`
	// Owner and StartedAt are set if the job was running.
	Owner     string    `json:"owner,omitempty"`
	StartedAt time.Time `json:"started_at,omitzero"`
	Message   string    `json:"message,omitempty"`
	// Operator is who took the action, if they were named with [WithOperator].
	Operator string `json:"operator,omitempty"`
}

// Attempt is one claim of a job. FencingToken tells attempts apart, and
// matches [Effect.FencingToken]; Attempt repeats after a snooze or a retry.
type Attempt struct {
	Attempt      int       `json:"attempt"`
	FencingToken int64     `json:"token"`
	Owner        string    `json:"owner"`
	StartedAt    time.Time `json:"started_at"`
	EndedAt      time.Time `json:"ended_at,omitzero"`
	// Outcome is "running", "completed", or the name of the [Event] that ended the attempt.
	Outcome string `json:"outcome"`
	Error   string `json:"error,omitempty"`
}

// GetJob returns one job with its history, attempts, effects and workflow, or [ErrNotFound].
func GetJob(ctx context.Context, db DB, id int64) (JobDetail, error) {
	return read(ctx, db, func(q *store.Queries) (d JobDetail, err error) {
		row, err := jobRow(ctx, q, id, true)
		if err != nil {
			return d, err
		}
		jobs := []Job{newJob(row)}
		if err := addPauses(ctx, q, jobs); err != nil {
			return d, err
		}
		d.Job, d.Result = jobs[0], rawJSON(row.Result)
		if err := json.Unmarshal([]byte(row.History), &d.History); err != nil {
			return d, fmt.Errorf("the history of job %d: %w", id, err)
		}
		d.Attempts = attempts(d.Job, d.History)
		effects, err := listEffects(ctx, q, EffectFilter{JobID: id}, position{}, maxLimit)
		d.Effects = effects.Items
		if err == nil && row.InWorkflow {
			err = d.addWorkflow(ctx, q)
		}
		return d, err
	})
}

func jobRow(ctx context.Context, q *store.Queries, id int64, whole bool) (store.AdminJobsRow, error) {
	rows, err := q.AdminJobs(ctx, store.AdminJobsParams{Ids: []int64{id}, Whole: whole})
	if err != nil || len(rows) == 0 {
		return store.AdminJobsRow{}, cmp.Or(err, noJob(id))
	}
	return rows[0], nil
}

func noJob(id int64) error {
	return refuse(ErrNotFound, "there is no job %d; it may have been pruned", id)
}

func newJob(r store.AdminJobsRow) Job {
	j := Job{
		ID: r.ID, Kind: r.Kind, Queue: r.Queue, State: r.State, Priority: int(r.Priority),
		Attempt: int(r.Attempt), MaxAttempts: int(r.MaxAttempts), FencingToken: r.FencingToken,
		Args: rawJSON(r.Args), UniqueKey: r.UniqueKey, LimitKey: r.LimitKey, Owner: r.Owner, LastError: r.LastError,
		CreatedAt: r.CreatedAt, RunAt: r.RunAt, StartedAt: orZero(r.StartedAt), FinishedAt: orZero(r.FinishedAt),
		LeaseExpiresAt: orZero(r.LeaseExpiresAt), TickAt: orZero(r.TickAt), Status: r.Status, Undoes: r.Undoes,
		Tags: r.Tags, ErasedAt: orZero(r.ErasedAt),
	}
	// A row inserted by hand may hold other values than strings, and must still show.
	_ = json.Unmarshal([]byte(r.Metadata), &j.Metadata)
	if r.Progress != "" {
		_ = json.Unmarshal([]byte(r.Progress), &j.Progress)
	}
	return j
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

func attempts(j Job, history []Event) []Attempt {
	all := []Attempt{}
	for _, e := range history {
		if e.Owner != "" && e.Name != "resolved" {
			all = append(all, Attempt{e.Attempt, e.FencingToken, e.Owner, e.StartedAt, e.At, e.Name, e.Message})
		}
	}
	if slices.Contains([]string{StateRunning, StateCompleted}, j.State) {
		all = append(all, Attempt{j.Attempt, j.FencingToken, j.Owner, j.StartedAt, j.FinishedAt, j.State, ""})
	}
	return all
}
