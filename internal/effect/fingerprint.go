package effect

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
)

// Fingerprint is two hashes of an effect's input. Rows store them, so neither may ever change.
type Fingerprint struct {
	// JSON hashes the input as encoding/json writes it. The first release knows only this one.
	JSON string
	// Content hashes that JSON with its keys sorted, and the fields that it leaves out.
	Content string
}

// NewFingerprint returns the fingerprint of v.
func NewFingerprint[T any](v T) (Fingerprint, error) {
	data, err := input.Encode(v)
	if err != nil {
		return Fingerprint{}, err
	}
	sorted, err := sortKeys(data)
	if err != nil {
		return Fingerprint{}, err
	}
	hidden := hiddenFields{visiting: map[reference]bool{}}
	hidden.walk(reflect.ValueOf(v), "", false)
	slices.Sort(hidden.lines)
	return Fingerprint{JSON: hash(data), Content: hash(append(sorted, strings.Join(hidden.lines, "")...))}, hidden.err
}

// differsFrom compares the best hash that both have.
func (f Fingerprint) differsFrom(other Fingerprint) bool {
	if f.Content != "" && other.Content != "" {
		return f.Content != other.Content
	}
	return f.JSON != "" && other.JSON != "" && f.JSON != other.JSON
}

func sortKeys(data []byte) ([]byte, error) {
	v, err := input.Decode[any](data)
	if err != nil {
		return nil, err
	}
	return json.Marshal(v)
}

func hash(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}
