package admin

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/textmatch"
)

// JobMatch is a job that a search found. By says what matched, such as "job id" or "args.invoice: 42".
type JobMatch struct {
	Job
	By []string `json:"by"`
}

// EffectMatch is an effect that a search found. By says what matched, such as "scope" or "result.id: ch_1".
type EffectMatch struct {
	Effect
	By []string `json:"by"`
}

// SearchResult is what one call to [Search] found.
type SearchResult struct {
	Jobs    []JobMatch    `json:"jobs"`
	Effects []EffectMatch `json:"effects"`
	// Searched includes the earlier calls that led to this one.
	Searched Searched `json:"searched"`
	// Next goes on from here. It is empty once everything has been searched.
	Next string `json:"next,omitempty"`
}

// Searched says how far a search has looked.
type Searched struct {
	Jobs    int64 `json:"jobs"`
	Effects int64 `json:"effects"`
	// JobsSince is when the oldest of those jobs was enqueued.
	JobsSince time.Time `json:"jobs_since,omitzero"`
	// TooLarge and Encrypted count the args and results that could not be searched.
	TooLarge  int64 `json:"too_large,omitempty"`
	Encrypted int64 `json:"encrypted,omitempty"`
}

// Search finds jobs by id, kind, tag, unique key or a value in their args. It finds effects by scope,
// idempotency key, HTTP request's key or a value in their result. It matches whole words whatever the
// capitals, so "invoice 42" finds the scope invoice:42 and the args {"invoice_id": 42}, and not invoice:420.
//
// The first call finds all that is indexed. Each call also reads 10,000 jobs and up to 15,000 effects, newest first,
// and stops sooner when it has many matches. To go on, pass its Next as the cursor; an indexed match may then come again.
func Search(ctx context.Context, db DB, text, cursor string) (SearchResult, error) {
	if err := invalid(input.Key("the search text", strings.TrimSpace(text))); err != nil {
		return SearchResult{}, err
	}
	query := textmatch.Parse(text)
	if query.Empty() {
		return SearchResult{}, refuse(ErrInvalid, "the search text %.40q has only punctuation", text)
	}
	start, err := openSearch(strings.TrimSpace(cursor))
	if err != nil {
		return SearchResult{}, err
	}
	return read(ctx, db, func(q *store.Queries) (SearchResult, error) {
		s := search{q: q, text: query, at: start, jobs: map[int64][]string{}, effects: map[position][]string{}}
		if strings.TrimSpace(cursor) == "" {
			if err := s.lookUp(ctx, strings.TrimSpace(text)); err != nil {
				return SearchResult{}, err
			}
		}
		if err := s.scan(ctx); err != nil {
			return SearchResult{}, err
		}
		return s.result(ctx)
	})
}

// A searchCursor holds a position in each index that a search walks, or nil once it has reached the end of that.
type searchCursor struct {
	Jobs, Named, OfJobs, OfRequests *position
	Searched                        Searched
}

func (c searchCursor) positions() []*position {
	return slices.DeleteFunc([]*position{c.Jobs, c.Named, c.OfJobs, c.OfRequests}, func(p *position) bool { return p == nil })
}

func openSearch(cursor string) (c searchCursor, err error) {
	if cursor == "" {
		return searchCursor{
			Jobs: &position{ID: math.MaxInt64}, Named: &position{At: endOfTime},
			OfJobs: &position{ID: math.MaxInt64}, OfRequests: &position{Scope: requestScopes},
		}, nil
	}
	data, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || json.Unmarshal(data, &c) != nil || len(c.positions()) == 0 ||
		slices.ContainsFunc(c.positions(), func(p *position) bool { return !p.usable() }) {
		return c, refuse(ErrInvalid, "cursor %.40q is not one that a search returned", cursor)
	}
	return c, nil
}

// A search gathers matches in the order that it finds them. An effect's position has only its scope and key.
type search struct {
	q           *store.Queries
	text        textmatch.Query
	at          searchCursor
	jobs        map[int64][]string
	effects     map[position][]string
	jobOrder    []int64
	effectOrder []position
}

func (s *search) addJob(j jobFacts) bool {
	by := matchJob(s.text, j)
	if len(by) == 0 || s.jobs[j.ID] != nil {
		return false
	}
	s.jobs[j.ID], s.jobOrder = by, append(s.jobOrder, j.ID)
	return true
}

func (s *search) addEffect(scope, key string, by ...string) bool {
	at := position{Scope: scope, Key: key}
	if len(by) == 0 || s.effects[at] != nil {
		return false
	}
	s.effects[at], s.effectOrder = by, append(s.effectOrder, at)
	return true
}

func (s *search) result(ctx context.Context) (SearchResult, error) {
	found := SearchResult{Searched: s.at.Searched}
	jobs, err := loadJobs(ctx, s.q, s.jobOrder)
	if err != nil {
		return found, err
	}
	effects, err := loadEffects(ctx, s.q, s.effectOrder, false)
	found.Jobs = collect(jobs, func(j Job) JobMatch { return JobMatch{j, s.jobs[j.ID]} })
	found.Effects = collect(effects, func(e Effect) EffectMatch { return EffectMatch{e, s.effects[position{Scope: e.Scope, Key: e.Key}]} })
	if err != nil || len(s.at.positions()) == 0 {
		return found, err
	}
	data, err := json.Marshal(s.at)
	found.Next = base64.RawURLEncoding.EncodeToString(data)
	return found, err
}
