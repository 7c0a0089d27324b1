package execute

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/store"
)

// AttemptFrom returns the attempt whose handler was given ctx, or nil.
func AttemptFrom(ctx context.Context) *Attempt {
	a, _ := effect.OwnerFrom(ctx).(*Attempt)
	return a
}

// SetResult notes JSON to store if the attempt completes.
func (a *Attempt) SetResult(json string) { a.result.Store(new(crypt.EncryptJSON(a.Env().Keys, json))) }

// Result returns what SetResult last noted, or nil.
func (a *Attempt) Result() *string { return a.result.Load() }

// SetProgress notes JSON to store as the job's progress.
func (a *Attempt) SetProgress(json string) {
	if a.progress.Swap(&json) == nil {
		a.execution.Load().runner.reporting.Store(a, nil)
	}
}

// AddProgress adds the attempt's progress, if it has reported any, to the parameters of the query that stores it.
func (a *Attempt) AddProgress(p *store.StoreProgressParams) {
	if json := a.progress.Load(); json != nil {
		p.Ids, p.LeaseTokens, p.Progress = append(p.Ids, a.JobID), append(p.LeaseTokens, a.LeaseToken), append(p.Progress, *json)
	}
}

// Progress returns the latest progress of the handlers that are running and have reported any.
func (r *Runner) Progress() (p store.StoreProgressParams) {
	for key := range r.reporting.Range {
		if a := key.(*Attempt); a.Context().Err() == nil {
			a.AddProgress(&p)
		} else {
			r.reporting.Delete(a)
		}
	}
	return p
}
