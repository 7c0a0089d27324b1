package shape_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"
	"pgregory.net/rapid"

	"github.com/fencepost-go/fencepost/internal/shape"
)

type Common struct {
	Live bool `json:"live"`
	*Common
}

type receipt struct {
	Common
	ID     string `json:"id"`
	Cents  int64  `json:"cents,omitempty"`
	Big    int64  `json:"big,string"`
	Skip   string `json:"-"`
	Rates  []float32
	Labels map[string]uint8 `json:"labels"`
}

type node struct {
	At   time.Time
	Next *node
}

func TestOutlines(t *testing.T) {
	for _, c := range [][2]string{
		{shape.Of[*receipt](), `{"Rates":["number"],"big":"string","cents":"integer","id":"string","labels":{"*":"integer"},"live":"boolean"}`},
		{shape.Of[node](), `{"At":"time","Next":{"At":"time","Next":{"At":"time","Next":"any"}}}`},
		{shape.Of[[]byte](), `"string"`},
		{shape.Of[json.RawMessage](), `"any"`},
		{shape.Of[struct{}](), `{}`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %s, want %s", c[0], c[1])
		}
	}
}

func TestResultsAreQuestioned(t *testing.T) {
	object, intent := shape.Of[receipt](), shape.Of[*stripe.PaymentIntent]()
	for _, c := range [][3]string{
		{object, `{"ID": "ch_1"}`, "<nil>"},
		{object, `null`, "is null"},
		{object, `{}`, "is empty"},
		{object, `{"charge_id": "ch_1"}`, `"charge_id", which the handler would ignore`},
		{object, `{"cents": 5}`, `no "id"`},
		{object, `{"id": "ch_1", "ID": ""}`, `both "ID" and "id"`},
		{object, `{"id": 7}`, `"id" must be a string`},
		{object, `{"id": "a", "cents": 1.5E+3}`, "a whole number"},
		{object, `{"id": "a", "Rates": [true]}`, `an item of the field "Rates" must be a number`},
		{object, `"ch_1"`, "must be an object"},
		{intent, `{"id": "pi_1", "status": "succeeded"}`, "<nil>"},
		{intent, `{"charge_id": "pi_1"}`, "would ignore"},
		{shape.Of[node](), `{"At": "today"}`, "must be a time"},
		{shape.Of[string](), `""`, "is empty"},
		{shape.Of[struct{}](), `null`, "<nil>"},
		{shape.Of[any](), `null`, "<nil>"},
		{"", `null`, "<nil>"},
	} {
		if got := fmt.Sprint(shape.Check(c[0], []byte(c[1]))); !strings.Contains(got, c[2]) {
			t.Errorf("%s in %.60s: got %q, want %q", c[1], c[0], got, c[2])
		}
	}
}

func TestWhatAHandlerReturnsFitsItsOutline(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		data, _ := json.Marshal(receipt{
			ID: rapid.StringN(1, 9, -1).Draw(t, "id"), Cents: rapid.Int64().Draw(t, "cents"), Big: rapid.Int64().Draw(t, "big"),
			Rates:  rapid.SliceOf(rapid.Float32Range(-1e30, 1e30)).Draw(t, "rates"),
			Labels: rapid.MapOf(rapid.String(), rapid.Uint8()).Draw(t, "labels"),
		})
		if err := shape.Check(shape.Of[receipt](), data); err != nil {
			t.Fatalf("%s: %v", data, err)
		}
	})
}

// FuzzCheck checks that a result which passes is one that the handler can decode.
func FuzzCheck(f *testing.F) {
	type charge struct {
		ID    string    `json:"id"`
		Paid  bool      `json:"paid"`
		At    time.Time `json:"at"`
		Lines []struct{ Name string }
	}
	for _, seed := range []string{`{"id":"ch_1"}`, `{"ID":"ch_1","paid":true,"at":"2030-01-31T09:00:00Z","lines":[{"name":"a"},null]}`, `{"id":1}`, `{"id":"ch_1"}0`, `{"id":"ch_1","ID":""}`, "null", "{"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, result []byte) {
		if !json.Valid(result) || shape.Check(shape.Of[charge](), result) != nil {
			return
		}
		// Check sees only the last of two members with one name, and so does this round trip.
		var members map[string]any
		err := json.Unmarshal(result, &members)
		if last, _ := json.Marshal(members); err == nil {
			err = json.Unmarshal(last, new(charge))
		}
		if err != nil {
			t.Fatalf("%s passed, and does not decode: %v", result, err)
		}
		var got struct{ ID string }
		if _ = json.Unmarshal(result, &got); got.ID == "" {
			t.Fatalf("%s passed, and decodes to an empty id", result)
		}
	})
}
