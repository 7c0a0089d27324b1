package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"unicode/utf8"
)

const (
	maxDepth  = 500
	maxDigits = 1000
)

var errInvalidUTF8 = errors.New("a string is not valid UTF-8; use []byte for binary data")

// Encode returns v as JSON. Unlike json.Marshal, it refuses invalid UTF-8
// rather than replace it.
func Encode[T any](v T) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	// Marshal writes this escape only for a bad byte, but raw JSON may hold it too.
	if !utf8.Valid(data) || bytes.Contains(data, []byte(`\ufffd`)) && holdsInvalidString(reflect.ValueOf(v), 0) {
		return nil, errInvalidUTF8
	}
	return data, nil
}

func holdsInvalidString(v reflect.Value, depth int) bool {
	if depth > 2*maxDepth {
		return false
	}
	switch v.Kind() {
	case reflect.String:
		return !utf8.ValidString(v.String())
	case reflect.Pointer, reflect.Interface:
		return holdsInvalidString(v.Elem(), depth+1)
	case reflect.Struct:
		for field, value := range v.Fields() {
			encoded := (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-"
			if encoded && holdsInvalidString(value, depth+1) {
				return true
			}
		}
	case reflect.Map, reflect.Slice, reflect.Array:
		for key, value := range v.Seq2() {
			if holdsInvalidString(key, depth+1) || holdsInvalidString(value, depth+1) {
				return true
			}
		}
	default:
	}
	return false
}

// Decode reads JSON into a T. A number that lands in an interface becomes a
// json.Number, which keeps every digit. Its errors quote none of the data, so
// that they can be logged.
func Decode[T any](data []byte) (T, error) {
	var v T
	dec := json.NewDecoder(bytes.NewReader(data))
	dec.UseNumber()
	err := dec.Decode(&v)
	if err == nil {
		return v, nil
	}
	var zero T
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		found, _, _ := bytes.Cut([]byte(mismatch.Value), []byte(" "))
		if mismatch.Field == "" {
			return zero, fmt.Errorf("a JSON %s does not fit the type %s", found, mismatch.Type)
		}
		return zero, fmt.Errorf("a JSON %s does not fit field %q, which is of type %s", found, mismatch.Field, mismatch.Type)
	}
	return zero, fmt.Errorf("the JSON does not decode into %s (%T)", reflect.TypeFor[T](), err)
}

// Args is [Payload] for a job's args.
func Args(data []byte) error { return Payload("args", data) }

// Payload checks that valid JSON is within the size limit and that jsonb can hold it. what is a plural noun.
func Payload(what string, data []byte) error {
	if len(data) > MaxJSON {
		return fmt.Errorf("%s are %d bytes as JSON; the limit is %d", what, len(data), MaxJSON)
	}
	if !utf8.Valid(data) {
		return fmt.Errorf("%s: %w", what, errInvalidUTF8)
	}
	size := len(data)
	for i, depth := 0, 0; i < len(data); {
		n, zeros, err := 1, 0, error(nil)
		switch c := data[i]; {
		case c == '"':
			n, err = scanString(data[i:])
		case c >= '0' && c <= '9':
			n, zeros, err = scanNumber(data[i:])
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				err = fmt.Errorf("they nest more than %d deep", maxDepth)
			}
		case c == '}' || c == ']':
			depth--
		}
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		i, size = i+n, size+zeros
	}
	if size > MaxJSON {
		return fmt.Errorf("%s are about %d bytes with their exponents written out; the limit is %d", what, size, MaxJSON)
	}
	return nil
}

// scanString returns the length of the string literal that data starts with.
func scanString(data []byte) (int, error) {
	i := 1
	for i < len(data) && data[i] != '"' {
		if data[i] != '\\' {
			i++
			continue
		}
		r, n := escapedRune(data[i:])
		switch {
		case r == 0:
			return 0, errors.New("a string holds a NUL, which PostgreSQL cannot store; use []byte for binary data")
		case r < 0 && n > 2:
			return 0, errors.New("a string holds half of a UTF-16 surrogate pair")
		}
		i += n
	}
	return i + 1, nil
}

func unicodeEscape[T string | []byte](data T) (rune, bool) {
	if len(data) < 6 || data[0] != '\\' || data[1] != 'u' {
		return 0, false
	}
	r, err := strconv.ParseUint(string(data[2:6]), 16, 16)
	return rune(r), err == nil
}

// scanNumber returns the length of the number that data starts with, and how
// much it may grow: jsonb writes exponents out in full, and has a largest one.
func scanNumber(data []byte) (n, zeros int, err error) {
	n = len(data) - len(bytes.TrimLeft(data, "0123456789.eE+-"))
	exponent := 0
	if e := bytes.IndexAny(data[:n], "eE"); e >= 0 {
		exponent, err = strconv.Atoi(string(data[e+1 : n]))
	}
	if err != nil || n > maxDigits || exponent > maxDigits || exponent < -maxDigits {
		return 0, 0, fmt.Errorf("a number has more than %d digits; pass it as a string", maxDigits)
	}
	return n, max(exponent, -exponent), nil
}
