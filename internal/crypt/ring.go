package crypt

import (
	"context"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

const idSize = 4

// ring is a [Keyring] of keys in memory, of which the first wraps.
type ring []ringKey

type ringKey struct {
	// id starts what the key has wrapped. It is the start of the key's SHA-256.
	id   []byte
	aead cipher.AEAD
}

// ParseKeyring is encryption.ParseKeyring. Its errors quote nothing of text.
func ParseKeyring(text string) (Keyring, error) {
	var r ring
	for i, field := range strings.FieldsFunc(text, func(c rune) bool { return unicode.IsSpace(c) || strings.ContainsRune(",\"'\ufeff", c) }) {
		key, err := hex.DecodeString(field)
		if err != nil {
			key, err = base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(strings.TrimRight(field, "=")))
		}
		if err != nil || len(key) != keySize {
			return nil, fmt.Errorf(`key %d is not %d bytes in base64 or hex; make one with "openssl rand -base64 32"`, i+1, keySize)
		}
		sum := sha256.Sum256(key)
		r = append(r, ringKey{id: sum[:idSize], aead: derive(key, nil)})
	}
	if len(r) == 0 {
		return nil, errors.New(`there is no key; make one with "openssl rand -base64 32"`)
	}
	return r, nil
}

func (r ring) Wrap(_ context.Context, dataKey []byte) ([]byte, error) {
	return r[0].aead.Seal(slices.Clone(r[0].id), nil, dataKey, nil), nil
}

func (r ring) Unwrap(_ context.Context, wrapped []byte) ([]byte, error) {
	id := wrapped[:min(idSize, len(wrapped))]
	for _, key := range r {
		if !slices.Equal(key.id, id) {
			continue
		}
		if dataKey, err := key.aead.Open(nil, nil, wrapped[idSize:], nil); err == nil {
			return dataKey, nil
		}
	}
	return nil, fmt.Errorf("the keyring has no key whose SHA-256 starts with %x", id)
}
