package crypt

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/fencepost-go/fencepost/internal/input"
)

var testKey = strings.Repeat("fb", 32)

func newKeys(t *testing.T, text string) *Keys {
	t.Helper()
	ring, err := ParseKeyring(text)
	if err != nil {
		t.Fatal(err)
	}
	k, err := New(t.Context(), ring)
	if err != nil {
		t.Fatal(err)
	}
	return k
}

func TestAnyValueComesBackInAnotherProcess(t *testing.T) {
	t.Parallel()
	writer, reader, rng := newKeys(t, testKey), newKeys(t, testKey), rand.New(rand.NewPCG(1, 2))
	for range 300 {
		var b strings.Builder
		for range 1 + rng.IntN(2500) {
			b.WriteRune([]rune(`a"\é€😀`)[rng.IntN(6)])
		}
		text := input.Message(b.String())
		plain, _ := json.Marshal(text)

		stored := EncryptJSON(writer, plain)
		respaced := strings.NewReplacer(",", ", ", ":", ": ").Replace(string(stored))
		for _, form := range [][]byte{stored, []byte(respaced)} {
			if got, err := reader.DecryptJSON(t.Context(), form); err != nil || !bytes.Equal(got, plain) || !json.Valid(form) {
				t.Fatalf("%s came back as %s, %v", plain, got, err)
			}
		}
		if bytes.Equal(stored, EncryptJSON(writer, plain)) {
			t.Fatal("equal values are stored alike")
		}

		storedText := writer.EncryptText(text)
		got, err := reader.DecryptText(t.Context(), storedText)
		cut := len(got) > 2900 && strings.HasPrefix(text, strings.TrimSuffix(got, "…"))
		if err != nil || got != text && !cut || !utf8.ValidString(got) || len(storedText) > input.MaxMessage {
			t.Fatalf("%q, stored in %d bytes, came back as %q, %v", text, len(storedText), got, err)
		}
	}
}

func TestNoChangedOrShortenedValueDecrypts(t *testing.T) {
	t.Parallel()
	k := newKeys(t, testKey)
	value := k.EncryptBytes([]byte("secret"))
	for i := range value {
		changed := bytes.Clone(value)
		changed[i] ^= 1
		for _, damaged := range [][]byte{changed, value[:i]} {
			if plain, err := k.DecryptBytes(t.Context(), damaged); err == nil {
				t.Fatalf("damaged at byte %d, it decrypts to %q", i, plain)
			}
		}
	}
	stored := EncryptJSON(k, []byte("1"))
	for i := len(jsonPrefix); i <= len(stored)-len(jsonTail); i++ {
		if plain, err := k.DecryptJSON(t.Context(), stored[:i]); err == nil {
			t.Fatalf("cut at byte %d, it decrypts to %q", i, plain)
		}
	}
}

func TestTheStoredFormNeverChanges(t *testing.T) {
	t.Parallel()
	const stored = `["$encrypted",{"v1":"AEBFagSYMtw0WQSZs+EbFpGoDNYufAE8ua/G0MY1cUgofwYJhygd0NbQwyfoa1lRZo8dTWpehTLig3A` +
		`OkhGQq7waV9XdR8OzpILLyGUZ/Uq42y8mdUfL+Aujv9LVEH50aHyJvl64VTlse8ur6k2gntgdq2yB"}]`
	if got, err := newKeys(t, testKey).DecryptJSON(t.Context(), []byte(stored)); err != nil || string(got) != `{"n":1}` {
		t.Errorf("got %s, %v; a new one is %s", got, err, EncryptJSON(newKeys(t, testKey), `{"n":1}`))
	}
}

func decodes[T any](stored []byte) bool {
	_, err := input.Decode[T](stored)
	return err == nil
}

// The first release replays ledger results without knowing of encryption.
func TestEncryptedJSONIsNotTakenForAnEmptyValue(t *testing.T) {
	t.Parallel()
	stored := EncryptJSON(newKeys(t, testKey), []byte(`{}`))
	for i, decodes := range []func([]byte) bool{
		decodes[struct{}], decodes[*struct{ A int }], decodes[map[string]any], decodes[string], decodes[[]byte], decodes[int], decodes[bool],
		decodes[time.Time], decodes[[]string], decodes[[]struct{}], decodes[[]map[string]string], decodes[[16]byte],
	} {
		if decodes(stored) {
			t.Errorf("type %d takes it", i)
		}
	}
}

func TestKeysAreReadAsPeoplePasteThem(t *testing.T) {
	t.Parallel()
	raw := bytes.Repeat([]byte{0xfb}, keySize)
	std, other := base64.StdEncoding.EncodeToString(raw), strings.Repeat("01", keySize)
	stored := newKeys(t, testKey).EncryptText("text")
	for _, text := range []string{
		std, std + "\n", `"` + std + `"`, "\ufeff" + std, base64.RawURLEncoding.EncodeToString(raw), strings.ToUpper(testKey),
		other + "," + std, other + " , " + std + ",", other + "\r\n" + std + "\r\n",
	} {
		if got := newKeys(t, text).ShowText(t.Context(), stored); got != "text" {
			t.Errorf("%q reads %q", text, got)
		}
	}
	for text, want := range map[string]string{
		"": "there is no key", ",\n,": "there is no key", "hunter2": "key 1 is not 32 bytes", testKey[:32]: "key 1 is not", std + "," + std[4:]: "key 2 is not",
	} {
		if _, err := ParseKeyring(text); err == nil || !strings.Contains(err.Error(), want) || len(text) > 3 && strings.Contains(err.Error(), text[:6]) {
			t.Errorf("%q gives the error %v, want %q without the key", text, err, want)
		}
	}
}

type fakeRing struct{ wrap, unwrap func([]byte) ([]byte, error) }

func (r fakeRing) Wrap(_ context.Context, b []byte) ([]byte, error)   { return r.wrap(b) }
func (r fakeRing) Unwrap(_ context.Context, b []byte) ([]byte, error) { return r.unwrap(b) }

func TestNewRefusesAKeyringThatWouldLoseData(t *testing.T) {
	t.Parallel()
	reverse := func(b []byte) ([]byte, error) {
		for i := range b {
			b[i] = ^b[i]
		}
		return b, nil
	}
	denied := func([]byte) ([]byte, error) { return nil, errors.New("denied") }
	sized := func(n int) func([]byte) ([]byte, error) {
		return func([]byte) ([]byte, error) { return make([]byte, n), nil }
	}
	if _, err := New(t.Context(), fakeRing{reverse, reverse}); err != nil {
		t.Errorf("a keyring that works in place: %v", err)
	}
	for want, ring := range map[string]fakeRing{
		"wrap a data key: denied": {denied, reverse}, "just wrapped: denied": {reverse, denied}, "did not return the data key": {reverse, sized(keySize)},
		"returned 0 bytes": {sized(0), reverse}, "returned 1025 bytes": {sized(maxWrapped + 1), reverse},
	} {
		if _, err := New(t.Context(), ring); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
