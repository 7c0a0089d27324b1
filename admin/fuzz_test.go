package admin

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
)

func FuzzCursor(f *testing.F) {
	whole, err := position{ID: 7, At: time.Unix(1, 0), Kind: "k", Lane: "q", Priority: -3, Limited: true, Scope: "é", Key: "y"}.cursor()
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{whole, " " + whole + "\r\n", whole[:9], "", "e30", "eyJrIjoiXHUwMDAwIn0", "eyJ0IjoiMDAwMC0wMS0wMVQwMDowMDowMCswMTowMCJ9"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, cursor string) {
		_, at, err := Paging{Cursor: cursor}.open(position{})
		if err != nil {
			if !errors.Is(err, ErrInvalid) {
				t.Fatalf("refused with %v, which is not ErrInvalid", err)
			}
			return
		}
		for _, text := range []string{at.Kind, at.Lane, at.Scope, at.Key} {
			if err := input.Text("the cursor's text", text); err != nil {
				t.Fatal(err)
			}
		}
		written, err := at.cursor()
		if err != nil {
			t.Fatalf("accepted %+v, which cannot be written: %v", at, err)
		}
		_, again, err := Paging{Cursor: written}.open(position{})
		if at.At = at.At.UTC(); err != nil || again != at {
			t.Fatalf("%+v came back as %+v, %v", at, again, err)
		}
	})
}

func FuzzAnswerResult(f *testing.F) {
	for _, seed := range []string{`"ch_1"`, "\ufeff {\"id\": 1e400}\r\n", "null", "ch_1", "", "\"\xff\"", `"\u0000"`, "1 2"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, result []byte) {
		a := Answer{Outcome: Happened, Result: result}
		if a.tidy() != nil {
			return
		}
		if !json.Valid(a.Result) || input.Text("", string(a.Result)) != nil || !bytes.Contains(result, a.Result) {
			t.Fatalf("accepted %q as %q", result, a.Result)
		}
		if !sameJSON(a.Result, a.Result) {
			t.Fatalf("a repeat of the answer %q would be taken for another", a.Result)
		}
	})
}

func FuzzSearchCursor(f *testing.F) {
	for _, seed := range []string{`{"Jobs":{"i":7},"Searched":{"jobs":3}}`, `{"Named":{"s":"\u0000"}}`, `{"Jobs":null}`, "[]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, inside []byte) {
		c, err := openSearch(base64.RawURLEncoding.EncodeToString(inside))
		if err != nil {
			if !errors.Is(err, ErrInvalid) {
				t.Fatalf("refused with %v, which is not ErrInvalid", err)
			}
			return
		}
		for _, at := range c.positions() {
			if err := input.Text("the cursor's text", at.Kind+at.Lane+at.Scope+at.Key); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := json.Marshal(c); err != nil {
			t.Fatalf("accepted %s, which cannot be written: %v", inside, err)
		}
	})
}

func FuzzSelectionIDs(f *testing.F) {
	whole := Selection{}.of([]int64{1, 2, 3, 70, math.MaxInt64}).IDs
	f.Add(whole, int64(5), 2)
	f.Add(whole, int64(6), 0)
	f.Add(whole[:7], int64(math.MaxInt64), -1)
	f.Fuzz(func(t *testing.T, packed string, count int64, n int) {
		s := Selection{IDs: packed, Count: count}
		ids, err := s.ids()
		first, rest := s.Split(n)
		if err != nil {
			if !errors.Is(err, ErrInvalid) || first != s {
				t.Fatalf("refused with %v, and split into %+v", err, first)
			}
			return
		}
		head, headErr := first.ids()
		tail, tailErr := rest.ids()
		if err := errors.Join(headErr, tailErr); err != nil || !slices.Equal(slices.Concat(head, tail), ids) {
			t.Fatalf("%v was split into %v and %v, %v", ids, head, tail, err)
		}
	})
}
