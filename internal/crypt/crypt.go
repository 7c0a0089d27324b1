// Package crypt encrypts what the library stores and decrypts it again. It is the only
// package that knows what an encrypted value looks like.
//
// Each [Keys] makes up a data key, and has its keyring wrap that once. Every value carries
// the wrapped data key, so any process whose keyring can unwrap it can read the value.
//
// A nil *Keys stands for a program without a key. It stores values as they are, reads
// plain ones, and returns [ErrNoKey] for the rest.
package crypt

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
)

// A value is the length of the wrapped data key in two bytes, that key, a salt, and
// then what AES-GCM makes of the plain text. Rows hold this form, so it must never change.
const (
	keySize    = 32
	saltSize   = 16
	gcmSize    = 12 + 16
	maxWrapped = 1024
)

// noKeyDelay is how long a job is put off by a worker that cannot read it.
const noKeyDelay = 5 * time.Second

var (
	// ErrNoKey is encryption.ErrNoKey.
	ErrNoKey = errors.New("it is encrypted, and this program does not have its key")

	errDamaged = errors.New("the encrypted value is damaged")
)

// NoKeyError is an [ErrNoKey] that snoozes the job which returns it, since another worker may have the key.
type NoKeyError struct{ why string }

func (e NoKeyError) Error() string { return ErrNoKey.Error() + ": " + e.why }

// Is makes the error match [ErrNoKey].
func (NoKeyError) Is(target error) bool { return target == ErrNoKey }

func (NoKeyError) Unwrap() error { return job.SnoozeError{Delay: noKeyDelay} }

// Keyring is encryption.Keyring.
type Keyring interface {
	Wrap(ctx context.Context, dataKey []byte) ([]byte, error)
	Unwrap(ctx context.Context, wrapped []byte) ([]byte, error)
}

// Keys encrypts under one data key, and decrypts under any that its keyrings can unwrap.
type Keys struct {
	dataKey, wrapped []byte
	others           dataKeys
}

// New calls the first keyring once, so that encrypting never has to, and cannot fail.
func New(ctx context.Context, rings ...Keyring) (*Keys, error) {
	dataKey := random(keySize)
	wrapped, err := rings[0].Wrap(ctx, slices.Clone(dataKey))
	switch {
	case err != nil:
		return nil, fmt.Errorf("wrap a data key: %w", err)
	case len(wrapped) == 0 || len(wrapped) > maxWrapped:
		return nil, fmt.Errorf("the keyring's Wrap returned %d bytes; it must return 1 to %d", len(wrapped), maxWrapped)
	}
	// Otherwise this process could read its own rows, and nobody would notice that no other can.
	unwrapped, err := rings[0].Unwrap(ctx, slices.Clone(wrapped))
	switch {
	case err != nil:
		return nil, fmt.Errorf("unwrap the data key that was just wrapped: %w", err)
	case !slices.Equal(unwrapped, dataKey):
		return nil, errors.New("the keyring's Unwrap did not return the data key that Wrap was given")
	}
	return &Keys{dataKey: dataKey, wrapped: slices.Clone(wrapped), others: dataKeys{rings: rings}}, nil
}

// overhead is how much longer a value is than its plain text.
func (k *Keys) overhead() int { return 2 + len(k.wrapped) + saltSize + gcmSize }

func (k *Keys) encrypt(plain []byte) []byte {
	salt := random(saltSize)
	value := binary.BigEndian.AppendUint16(make([]byte, 0, k.overhead()+len(plain)), uint16(len(k.wrapped)))
	value = append(append(value, k.wrapped...), salt...)
	return derive(k.dataKey, salt).Seal(value, nil, plain, nil)
}

func (k *Keys) decrypt(ctx context.Context, value []byte) ([]byte, error) {
	if k == nil {
		return nil, NoKeyError{"it has no keys at all; see package encryption"}
	}
	if len(value) < 2 {
		return nil, errDamaged
	}
	n, rest := int(binary.BigEndian.Uint16(value)), value[2:]
	if n > maxWrapped || len(rest) < n+saltSize+gcmSize {
		return nil, errDamaged
	}
	wrapped, salt, text := rest[:n], rest[n:n+saltSize], rest[n+saltSize:]
	dataKey := k.dataKey
	if !slices.Equal(wrapped, k.wrapped) {
		var err error
		if dataKey, err = k.others.unwrap(ctx, wrapped); err != nil {
			return nil, NoKeyError{err.Error()}
		}
	}
	plain, err := derive(dataKey, salt).Open(nil, nil, text, nil)
	if err != nil {
		return nil, errDamaged
	}
	return plain, nil
}

// derive gives each value a key of its own, because random nonces allow one key only 2³² values.
func derive(key, salt []byte) cipher.AEAD {
	block := must(aes.NewCipher(must(hkdf.Expand(sha256.New, key, "fencepost encryption v1 "+string(salt), keySize))))
	return must(cipher.NewGCMWithRandomNonce(block))
}

// must is for the constructors that fail only for a wrong size, which is a constant here.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func random(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // it never returns an error
	return b
}
