package request

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/crypt"
)

// storedFingerprint returns a request's hash as its record holds it. A plain hash would confirm a guess at the body.
func storedFingerprint(k *crypt.Keys, fingerprint []byte) []byte {
	if k == nil {
		return fingerprint
	}
	return k.EncryptBytes(fingerprint)
}

// sameFingerprint compares a record's fingerprint with a request's. An encrypted one is longer than any hash.
func sameFingerprint(ctx context.Context, k *crypt.Keys, stored, fingerprint []byte) (same bool, err error) {
	if len(stored) > sha256.Size {
		if stored, err = k.DecryptBytes(ctx, stored); err != nil {
			return false, fmt.Errorf("the request's record: %w", err)
		}
	}
	return bytes.Equal(stored, fingerprint), nil
}

// encryptResponse returns a response as its record holds it. An encrypted one has its
// whole header in one element, which a plain one, with its names and values, never has.
func encryptResponse(k *crypt.Keys, r *Response) *Response {
	if k == nil {
		return r
	}
	header, _ := json.Marshal(r.Header) // bytes only
	return &Response{Status: r.Status, Header: [][]byte{k.EncryptBytes(header)}, Body: k.EncryptBytes(r.Body)}
}

func decryptResponse(ctx context.Context, k *crypt.Keys, stored *Response) (*Response, error) {
	if len(stored.Header) != 1 {
		return stored, nil
	}
	r := &Response{Status: stored.Status}
	header, err := k.DecryptBytes(ctx, stored.Header[0])
	if err == nil {
		r.Body, err = k.DecryptBytes(ctx, stored.Body)
		err = errors.Join(err, json.Unmarshal(header, &r.Header))
	}
	if err != nil {
		return nil, fmt.Errorf("the stored response: %w", err)
	}
	return r, nil
}
