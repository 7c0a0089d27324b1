package input_test

import (
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// fragments are what strings are made of where Go and PostgreSQL might disagree.
var fragments = []string{
	"a", " ", "é", "😀", "\ufffd", "\x00", "\xff", "\xed\xa0\x80", "\t", "\x7f", "'", "1e9999", "[", "}", "u0000",
	`\`, `\\`, `\"`, `\n`, `\u0000`, `\u0001`, `\ud83d`, `\uDE00`, `\ud83d\ude00`, `\ufffd`, `\uffff`,
}

var numbers = []string{"0", "-0", "9007199254740993", "1.5E+3", "1e1000", "-1e-1000", "0e1000", "1e131072", "1e-16384", "1e99999999999999999999"}

func randomText(r *rand.Rand) string {
	var b strings.Builder
	for range r.IntN(4) {
		b.WriteString(fragments[r.IntN(len(fragments))])
	}
	return b.String()
}

func randomJSON(r *rand.Rand) string {
	switch r.IntN(7) {
	case 0:
		return "[" + randomJSON(r) + ", " + randomJSON(r) + "]"
	case 1:
		return `{"` + randomText(r) + `":` + randomJSON(r) + "}"
	case 2:
		return numbers[r.IntN(len(numbers))]
	default:
		return `"` + randomText(r) + `"`
	}
}

// verdicts asks Args and PostgreSQL about valid JSON, and fails if only Args accepts it.
func verdicts(t *testing.T, pool *pgxpool.Pool, data string) (ours, theirs error) {
	t.Helper()
	ours = input.Args([]byte(data))
	_, theirs = pool.Exec(t.Context(), "SELECT $1::text::jsonb IS NULL", data)
	if ours == nil && theirs != nil {
		t.Errorf("Args accepts %q, but jsonb says: %v", data, theirs)
	}
	return ours, theirs
}

func TestArgsAgreesWithJSONB(t *testing.T) {
	t.Parallel()
	pool, r := testdb.New(t), rand.New(rand.NewPCG(1, 2))
	accepted, refused := 0, 0
	for range 1500 {
		data := randomJSON(r)
		if !json.Valid([]byte(data)) {
			continue
		}
		switch ours, theirs := verdicts(t, pool, data); {
		case ours == nil:
			accepted++
		case theirs != nil:
			refused++
		default:
			t.Errorf("jsonb accepts %q, but Args says: %v", data, ours)
		}
	}
	if accepted < 300 || refused < 300 {
		t.Errorf("%d accepted and %d refused; the generator is lopsided", accepted, refused)
	}
}

func FuzzArgs(f *testing.F) {
	for _, fragment := range fragments {
		f.Add(`{"k":["` + fragment + `"]}`)
	}
	for _, number := range numbers {
		f.Add(number)
	}
	pool := testdb.New(f)
	f.Fuzz(func(t *testing.T, data string) {
		if input.Args([]byte(data)) == nil && json.Valid([]byte(data)) {
			_, _ = verdicts(t, pool, data)
		}
	})
}

func TestTextIsKeptExactlyOrRefused(t *testing.T) {
	t.Parallel()
	type nested struct {
		Values map[string][]*string
		Hidden string `json:"-"`
	}
	r := rand.New(rand.NewPCG(3, 4))
	for range 3000 {
		key, value := randomText(r), randomText(r)
		data, err := input.Encode(nested{map[string][]*string{key: {&value, nil}}, "\xff"})
		if valid := utf8.ValidString(key) && utf8.ValidString(value); valid != (err == nil) {
			t.Fatalf("Encode of %q and %q: %v", key, value, err)
		}
		if err != nil {
			continue
		}
		if back, err := input.Decode[nested](data); err != nil || *back.Values[key][0] != value {
			t.Fatalf("%q and %q came back as %v, %v", key, value, back, err)
		}
	}
}

func TestKeysAndLabelsAgreeWithPostgreSQL(t *testing.T) {
	t.Parallel()
	pool, r := testdb.New(t), rand.New(rand.NewPCG(5, 6))
	for range 400 {
		s := strings.Repeat(randomText(r), []int{1, 1, 32, 128}[r.IntN(4)])
		_, err := pool.Exec(t.Context(), "SELECT fencepost.require_label('label', $1)", s)
		if ours := input.Label("label", s); (ours == nil) != (err == nil) {
			t.Errorf("label %q: Go says %v, SQL says %v", s, ours, err)
		}
		_, err = pool.Exec(t.Context(), "SELECT $1::text::fencepost.key", s)
		if ours := input.Key("key", s); (ours == nil) != (err == nil && s != "") {
			t.Errorf("key %q: Go says %v, SQL says %v", s, ours, err)
		}
	}
}

func TestMessageIsAlwaysStorable(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(7, 8))
	for range 1000 {
		s := strings.Repeat("x", r.IntN(2)*(input.MaxMessage-r.IntN(12))) + randomText(r)
		got, fine := input.Message(s), input.Text("", s) == nil && len(s) <= input.MaxMessage
		if input.Text("", got) != nil || len(got) > input.MaxMessage || fine != (got == s) {
			t.Fatalf("Message(%q) = %q", s, got)
		}
	}
	if got := input.ErrorMessage(errors.Join((*json.SyntaxError)(nil))); !strings.Contains(got, "PANIC") {
		t.Errorf("an error that panics reads %q", got)
	}
}

func TestDecodeQuotesNoData(t *testing.T) {
	t.Parallel()
	for _, data := range []string{`{"N":424242}`, `{"N":"424242"}`, `{"N":x424242}`} {
		if _, err := input.Decode[struct{ N int8 }]([]byte(data)); err == nil || strings.Contains(err.Error(), "4242") {
			t.Errorf("Decode(%s): %v", data, err)
		}
	}
}

func TestALongErrorKeepsItsCause(t *testing.T) {
	t.Parallel()
	got := input.ErrorMessage(errors.New("charge: " + strings.Repeat("é\x00", 5000) + ": connection refused"))
	if input.Text("", got) != nil || len(got) > input.MaxMessage || !strings.HasPrefix(got, "charge: ") || !strings.HasSuffix(got, "connection refused") {
		t.Errorf("it reads %q", got)
	}
}
