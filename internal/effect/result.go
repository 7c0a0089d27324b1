package effect

import (
	"fmt"
	"reflect"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/retry"
)

// encode returns v as it will be stored, and as every replay will return it.
func encode[T any](v T) (string, T, error) {
	var zero T
	data, err := input.Encode(v)
	if err != nil {
		return "", zero, fmt.Errorf("encode the result: %w", err)
	}
	if len(data) > input.MaxJSON {
		return "", zero, fmt.Errorf("the result is %d bytes as JSON; the limit is %d", len(data), input.MaxJSON)
	}
	if v, err = input.Decode[T](data); err != nil {
		return "", zero, fmt.Errorf("the result cannot be read back: %w", err)
	}
	return string(data), v, nil
}

func decode[T any](e *effect, stored []byte) (T, error) {
	v, err := input.Decode[T](stored)
	if err != nil {
		return v, retry.Permanent(e.wrap(fmt.Errorf("the stored result: %w", err)))
	}
	return v, nil
}

// decodeProblem says why an operator's result is not a T, or returns "" if it is.
func decodeProblem[T any](supplied []byte) string {
	if _, err := input.Decode[T](supplied); err != nil {
		return input.Message(fmt.Sprintf("the result in the answer is not a %s, so answer again: %v", reflect.TypeFor[T](), err))
	}
	return ""
}
