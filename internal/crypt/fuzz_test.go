package crypt

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"testing"
)

func FuzzKeyring(f *testing.F) {
	for _, seed := range []string{testKey, "\ufeff\"" + testKey + "\",\r\n" + strings.Repeat("-_", 21) + "A=", testKey[1:], " , ", "hunter2"} {
		f.Add(seed)
	}
	quotesNothing := regexp.MustCompile(`^(key \d+ is not 32 bytes in base64 or hex|there is no key); make one with "openssl rand -base64 32"$`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := ParseKeyring(text); err != nil {
			if !quotesNothing.MatchString(err.Error()) {
				t.Fatalf("the error may quote a key: %v", err)
			}
			return
		}
		stored := newKeys(t, text).EncryptText("secret")
		if got, err := newKeys(t, testKey+" "+text).DecryptText(t.Context(), stored); err != nil || got != "secret" {
			t.Fatalf("as an older key, %q decrypts %q, %v", text, got, err)
		}
	})
}

// FuzzStoredValue replaces a span of a stored value. What still decrypts must be the value that was stored.
func FuzzStoredValue(f *testing.F) {
	f.Add(uint8(0), uint8(0), []byte(nil))
	f.Add(uint8(len(jsonPrefix)), uint8(0), []byte(" "))
	f.Add(uint8(len(jsonHead)), uint8(3), []byte("///"))
	f.Add(uint8(len(textPrefix)), uint8(255), []byte("AAA"))
	const plain = `{"card":"4242"}`
	f.Fuzz(func(t *testing.T, from, length uint8, with []byte) {
		k := newKeys(t, testKey)
		change := func(stored []byte) []byte {
			start := min(int(from), len(stored))
			return bytes.Join([][]byte{stored[:start], stored[min(start+int(length), len(stored)):]}, with)
		}
		check := func(stored string, encrypted bool, got string, err error) {
			switch {
			case !encrypted && (err != nil || got != stored):
				t.Fatalf("the plain value %q reads as %q, %v", stored, got, err)
			case encrypted && err == nil && got != plain:
				t.Fatalf("%q decrypts to %q", stored, got)
			case err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, ErrNoKey):
				t.Fatalf("%q gives %v", stored, err)
			}
		}
		asJSON := change(EncryptJSON(k, []byte(plain)))
		data, err := k.DecryptJSON(t.Context(), asJSON)
		check(string(asJSON), IsJSON(asJSON), string(data), err)
		asText := string(change([]byte(k.EncryptText(plain))))
		text, err := k.DecryptText(t.Context(), asText)
		check(asText, IsText(asText), text, err)
	})
}
