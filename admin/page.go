package admin

import (
	"encoding/base64"
	"encoding/json"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
)

const (
	defaultLimit = 50
	maxLimit     = 1000
	// budget is how many rows a list or a count looks at, at most.
	budget = 10_000
	// stretch is how many rows a list fetches at a time.
	stretch = 250
)

// Paging asks for one page of a list. The zero value asks for the first 50.
type Paging struct {
	// Limit is the most items to return, up to 1,000.
	Limit int `json:"limit,omitempty"`
	// Cursor is the Next of the page before, which had the same filter.
	Cursor string `json:"cursor,omitempty"`
}

// Page is part of a list. A filter that few rows match can give a short or empty
// page before the end, since one call looks at about 10,000 rows: the list has
// ended only when Next is empty.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// position is a place in one of the indexes that lists walk.
type position struct {
	ID       int64     `json:"i,omitempty"`
	At       time.Time `json:"t,omitzero"`
	Kind     string    `json:"k,omitempty"`
	Lane     string    `json:"l,omitempty"`
	Priority int32     `json:"p,omitempty"`
	Limited  bool      `json:"m,omitempty"`
	Scope    string    `json:"s,omitempty"`
	Key      string    `json:"y,omitempty"`
}

func (p position) cursor() (string, error) {
	p.At = p.At.UTC()
	data, err := json.Marshal(p)
	return base64.RawURLEncoding.EncodeToString(data), err
}

// usable reports whether p can go into a query, and into a cursor again.
func (p position) usable() bool {
	_, err := p.cursor()
	return err == nil && input.Text("", p.Kind+p.Lane+p.Scope+p.Key) == nil
}

// open returns the page's size and where it starts.
func (p Paging) open(start position) (int, position, error) {
	if p.Limit < 0 || p.Limit > maxLimit {
		return 0, start, refuse(ErrInvalid, "limit %d must be from 1 to %d", p.Limit, maxLimit)
	}
	if p.Limit == 0 {
		p.Limit = defaultLimit
	}
	if p.Cursor = strings.TrimSpace(p.Cursor); p.Cursor == "" {
		return p.Limit, start, nil
	}
	var at position
	data, err := base64.RawURLEncoding.DecodeString(p.Cursor)
	if err != nil || json.Unmarshal(data, &at) != nil || !at.usable() {
		return 0, start, refuse(ErrInvalid, "cursor %.40q is not one that a list returned", p.Cursor)
	}
	return p.Limit, at, nil
}

// A leg is one stretch of a walk: the rows in it that match, and where to go on.
type leg struct {
	matches []position
	next    position
	last    bool
}

// walk gathers up to limit matches, within the budget, and the cursor after them.
func walk(at position, limit int, step func(position) (leg, error)) ([]position, string, error) {
	var found []position
	for range budget / stretch {
		l, err := step(at)
		if err != nil {
			return nil, "", err
		}
		found, at = append(found, l.matches...), l.next
		if len(found) > limit {
			found, at = found[:limit], found[limit-1]
			break
		}
		if l.last {
			return found, "", nil
		}
	}
	next, err := at.cursor()
	return found, next, err
}
