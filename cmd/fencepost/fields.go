package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/parse"
)

func isNull(data []byte) bool { return string(data) == "null" }

// whole is a small integer in JSON. Exports from spreadsheets and data frames
// write 3 as 3.0 or "3".
type whole int

func (w *whole) UnmarshalJSON(data []byte) error {
	if isNull(data) {
		return nil
	}
	var text string
	if n := parse.Decimal(string(data)); n != nil {
		text = n.RatString()
	} else if json.Unmarshal(data, &text) != nil {
		text = string(data)
	}
	n, err := parse.Whole(text)
	switch {
	case err != nil && data[0] == '"':
		return fmt.Errorf("priority or max_attempts: %w", err)
	case err != nil || n < math.MinInt32 || n > math.MaxInt32:
		return fmt.Errorf("priority and max_attempts are small whole numbers, which %.40s is not", data)
	}
	*w = whole(n)
	return nil
}

// toggle is a boolean in JSON. Exports also write true as "TRUE" or 1.
type toggle bool

func (t *toggle) UnmarshalJSON(data []byte) error {
	if isNull(data) {
		return nil
	}
	on, err := parse.Bool(strings.Trim(string(data), `"`))
	*t = toggle(on)
	return err
}

// key is a unique or limit key. In JSON it is a string or a number.
type key string

func (k *key) UnmarshalJSON(data []byte) (err error) {
	if data[0] == '-' || data[0] >= '0' && data[0] <= '9' {
		*k, err = numberKey(string(data))
		return err
	}
	return json.Unmarshal(data, (*string)(k))
}

// tagList is tags from flags. In JSON it is an array of strings or one string, which adds to them.
type tagList []string

func (t *tagList) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	var more []string
	if json.Unmarshal(data, &more) != nil {
		return fmt.Errorf(`tags must be an array of strings, such as ["customer:42"], which %.40s is not`, data)
	}
	*t = slices.Concat(*t, more) // a copy, since every line shares the flags' tags
	return nil
}

func (t tagList) trimmed() (tags []string) {
	for _, tag := range t {
		tags = append(tags, strings.TrimSpace(tag))
	}
	return tags
}

// numberKey gives 41, 41.0 and 4.1e1 one key. It refuses a number that may stand
// for several keys, since their jobs would be dropped as duplicates.
func numberKey(text string) (key, error) {
	// A float64 holds every whole number of this many bits.
	const exactBits = 53
	mantissa, _, scientific := strings.Cut(strings.ToLower(text), "e")
	if !scientific && !strings.Contains(text, ".") {
		return key(text), nil
	}
	switch n := parse.Decimal(text); {
	case n == nil || !n.IsInt():
		if scientific || strings.HasSuffix(text, "0") {
			return "", fmt.Errorf("the key %.40s is a fraction with several spellings; write it as a string", text)
		}
		return key(text), nil
	case n.Num().BitLen() > exactBits || len(n.RatString()) > len(strings.Replace(mantissa, ".", "", 1)):
		return "", fmt.Errorf("the key %.40s may have been rounded; write all its digits, as a string", text)
	default:
		return key(n.RatString()), nil
	}
}

// memberName is a map key that equals no other, so that a repeated name survives decoding.
type memberName struct{ text *string }

func (n *memberName) UnmarshalText(text []byte) error { //nolint:unparam // encoding.TextUnmarshaler sets the signature
	n.text = new(string(text))
	return nil
}

// members returns a valid JSON object's values, by their names as fold gives them.
// It refuses a name that is given twice, of which decoding would keep the last.
func members(object []byte, fold func(string) string) (map[string]json.RawMessage, error) {
	var all map[memberName]json.RawMessage
	if err := json.Unmarshal(object, &all); err != nil {
		return nil, err
	}
	values := make(map[string]json.RawMessage, len(all))
	for member, value := range all {
		name := fold(*member.text)
		if values[name] != nil {
			return nil, fmt.Errorf("%.60q is given twice", name)
		}
		values[name] = value
	}
	return values, nil
}

// jobFieldsOf returns the fields of a line, unless decoding it would lose something.
func jobFieldsOf(line []byte) (map[string]json.RawMessage, error) {
	fields, err := members(line, strings.ToLower)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"kind", "queue", "metadata", "unique_key", "limit_key", "tags"} {
		// Decoding would replace half a surrogate pair, and so make two keys one.
		if err := input.Args(fields[name]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, cmp.Or(errors.Unwrap(err), err))
		}
	}
	if metadata := fields["metadata"]; bytes.HasPrefix(metadata, []byte("{")) {
		if _, err := members(metadata, func(name string) string { return name }); err != nil {
			return nil, fmt.Errorf("metadata: %w", err)
		}
	}
	return fields, nil
}
