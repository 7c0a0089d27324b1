package admin

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	searchStretch = 1000
	jobScopes     = "fencepost.job:"
	requestScopes = effect.RequestScopePrefix
)

// lookUp adds the matches that an index leads to, however old they are.
func (s *search) lookUp(ctx context.Context, typed string) error {
	ids, err := s.q.AdminFindUniqueKey(ctx, store.AdminFindUniqueKeyParams{Keys: s.text.Spellings(), MostKinds: mostLanes})
	if err != nil {
		return err
	}
	for _, tag := range s.text.Spellings() {
		tagged, err := s.q.AdminWalkTagged(ctx, store.AdminWalkTaggedParams{Tag: tag, ID: math.MaxInt64, Most: defaultLimit})
		if err != nil {
			return err
		}
		ids = append(ids, collect(tagged, func(r store.AdminWalkTaggedRow) int64 { return r.ID })...)
	}
	if id, ok := s.text.Number(); ok {
		ids = append(ids, id)
	}
	jobs, err := s.jobFacts(ctx, ids)
	if err != nil {
		return err
	}
	for _, j := range jobs {
		s.addJob(j)
	}
	if call, err := findCall(ctx, s.q, typed); err == nil {
		s.addEffect(call.Scope, call.Key, "idempotency key")
	} else if !errors.Is(err, ErrNotFound) && !errors.Is(err, ErrInvalid) {
		return err
	}
	return s.lookUpScopes(ctx)
}

func (s *search) lookUpScopes(ctx context.Context) error {
	scopes, err := s.q.AdminFindScopes(ctx, store.AdminFindScopesParams{ID: s.text.LastWord(), MostTypes: mostScopeTypes})
	if err != nil {
		return err
	}
	scopes = slices.DeleteFunc(scopes, func(scope string) bool { return !s.text.In(scope) })
	for _, scope := range append(scopes, s.text.Spellings()...) {
		rows, err := s.q.AdminWalkEffects(ctx, store.AdminWalkEffectsParams{Scope: scope, Most: defaultLimit})
		if err != nil {
			return err
		}
		for _, r := range rows {
			if r.Scope == scope && len(s.effects) < stretch {
				s.addEffect(r.Scope, r.Key, "scope")
			}
		}
	}
	return nil
}

// jobFacts returns the newest first.
func (s *search) jobFacts(ctx context.Context, ids []int64) ([]jobFacts, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	jobs, err := s.q.AdminJobFacts(ctx, store.AdminJobFactsParams{Ids: ids, Pattern: s.text.Pattern(), Largest: largestSearched})
	slices.SortFunc(jobs, func(a, b jobFacts) int { return cmp.Compare(b.ID, a.ID) })
	return jobs, err
}

// scanFrom visits up to most rows from *at, and stops early at a page of matches. It leaves *at after the last row, or nil at the end.
func scanFrom[R any](at **position, most int, fetch func(position) ([]R, error), visit func(R) (next position, matched bool)) error {
	matches := 0
	for seen := 0; *at != nil && seen < most; seen += searchStretch {
		rows, err := fetch(**at)
		if err != nil {
			return err
		}
		for _, r := range rows {
			next, matched := visit(r)
			if *at = &next; matched {
				matches++
			}
			if matches == defaultLimit {
				return nil
			}
		}
		if len(rows) < searchStretch {
			*at = nil
		}
	}
	return nil
}

type effectText = store.AdminSearchScopeRangeRow

// scan reads on through the jobs, and through the three sorts of scope, for each of which another index serves.
func (s *search) scan(ctx context.Context) error {
	pattern := s.text.Pattern()
	named := func(at position) ([]effectText, error) {
		rows, err := s.q.AdminSearchNamedScopes(ctx, store.AdminSearchNamedScopesParams{
			At: at.At, Scope: at.Scope, Key: at.Key, Pattern: pattern, Largest: largestSearched, Most: searchStretch,
		})
		return collect(rows, func(r store.AdminSearchNamedScopesRow) effectText { return effectText(r) }), err
	}
	ofJobs := func(at position) ([]effectText, error) {
		rows, err := s.q.AdminSearchJobScopes(ctx, store.AdminSearchJobScopesParams{
			JobID: at.ID, Scope: at.Scope, Key: at.Key, Pattern: pattern, Largest: largestSearched, Most: searchStretch,
		})
		return collect(rows, func(r store.AdminSearchJobScopesRow) effectText { return effectText(r) }), err
	}
	ofRequests := func(at position) ([]effectText, error) {
		return s.q.AdminSearchScopeRange(ctx, store.AdminSearchScopeRangeParams{
			Scope: at.Scope, Key: at.Key, Before: strings.TrimSuffix(requestScopes, ":") + ";", Pattern: pattern, Largest: largestSearched, Most: searchStretch,
		})
	}
	jobs := func(at position) ([]jobFacts, error) { return s.walkJobs(ctx, at) }
	if err := scanFrom(&s.at.Jobs, budget, jobs, s.visitJob); err != nil {
		return err
	}
	if err := scanFrom(&s.at.Named, budget/2, named, s.visitEffect("")); err != nil {
		return err
	}
	if err := scanFrom(&s.at.OfJobs, budget/2, ofJobs, s.visitEffect(jobScopes)); err != nil {
		return err
	}
	return scanFrom(&s.at.OfRequests, budget/2, ofRequests, s.visitEffect(requestScopes))
}

// walkJobs returns one entry for each job of the stretch, so that a job which is pruned meanwhile does not end the search.
func (s *search) walkJobs(ctx context.Context, at position) ([]jobFacts, error) {
	stops, err := s.q.AdminWalkJobs(ctx, store.AdminWalkJobsParams{ID: at.ID, Most: searchStretch})
	if err != nil {
		return nil, err
	}
	facts, err := s.jobFacts(ctx, collect(stops, func(r jobStop) int64 { return r.ID }))
	return collect(stops, func(r jobStop) jobFacts {
		if len(facts) == 0 || facts[0].ID != r.ID {
			return jobFacts{ID: r.ID, CreatedAt: r.At}
		}
		j := facts[0]
		facts = facts[1:]
		return j
	}), err
}

func (s *search) visitJob(j jobFacts) (position, bool) {
	s.at.Searched.Jobs, s.at.Searched.JobsSince = s.at.Searched.Jobs+1, j.CreatedAt
	s.countUnsearched(j.Args, j.TooLarge)
	return position{ID: j.ID}, s.addJob(j)
}

// visitEffect searches the rows whose scopes have this prefix.
func (s *search) visitEffect(prefix string) func(effectText) (position, bool) {
	return func(e effectText) (position, bool) {
		next := position{ID: e.JobID, At: e.CreatedAt, Scope: e.Scope, Key: e.Key}
		if !strings.HasPrefix(e.Scope, prefix) {
			return next, false
		}
		s.at.Searched.Effects++
		s.countUnsearched(e.Result, e.TooLarge)
		by := s.text.InJSON("result", e.Key, e.Result)
		if prefix == "" && s.text.In(e.Scope) {
			by = append(by, "scope")
		} else if prefix == requestScopes && s.text.In(request.KeyOf(e.Scope)) {
			by = append(by, "request's key")
		}
		return next, s.addEffect(e.Scope, e.Key, by...)
	}
}

func (s *search) countUnsearched(data string, tooLarge bool) {
	if crypt.IsJSON(data) {
		s.at.Searched.Encrypted++
	} else if tooLarge {
		s.at.Searched.TooLarge++
	}
}
