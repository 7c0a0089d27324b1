// Package parse reads the numbers, durations and times that people type into the
// CLI, a JSON Lines file or the dashboard. It refuses text that has two readings.
package parse

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// maxLength is the most bytes that one value may have.
const maxLength = 100

var (
	decimal        = regexp.MustCompile(`^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,3})?$`)
	prefixed       = regexp.MustCompile(`^[+-]?0[xob]`)
	grouped        = regexp.MustCompile(`^[+-]?([1-9]\d{0,2}([,\pZ]\d{3})+|\d+(_\d+)+)$`)
	groupedByPoint = regexp.MustCompile(`^[+-]?[1-9]\d{0,2}\.\d{3}$`)
	separators     = regexp.MustCompile(`[,_\pZ]`)
	// A list of ids has none that starts with a zero.
	groupedID = regexp.MustCompile(`\d+,0\d\d\b`)
)

// Whole reads a whole number, such as 12, 012, 12.0, 1,200 or 0xc. A leading zero does not mean octal.
func Whole(s string) (int64, error) {
	text := strings.Replace(strings.ToLower(strings.TrimSpace(s)), "\u2212", "-", 1)
	if n, err := strconv.ParseInt(text, 10, 64); err == nil {
		return n, nil
	}
	if groupedByPoint.MatchString(text) {
		return 0, fmt.Errorf("%q could be %s or a decimal fraction; write a whole number without the point", s, strings.Replace(text, ".", "", 1))
	}
	if grouped.MatchString(text) {
		text = separators.ReplaceAllString(text, "")
	}
	if prefixed.MatchString(text) {
		if n, err := strconv.ParseInt(text, 0, 64); err == nil {
			return n, nil
		}
	}
	switch n := Decimal(text); {
	case n == nil || !n.IsInt():
		return 0, fmt.Errorf("%.40q is not a whole number", s)
	case !n.Num().IsInt64():
		return 0, fmt.Errorf("%.40q has too many digits", s)
	default:
		return n.Num().Int64(), nil
	}
}

// Decimal returns the exact value of a number such as 1.5 or 15e-1, or nil if text is not one.
func Decimal(text string) *big.Rat {
	if len(text) > maxLength || !decimal.MatchString(strings.ToLower(text)) {
		return nil
	}
	n, _ := new(big.Rat).SetString(text)
	return n
}

// Bool reads true or false, yes or no, on or off, 1 or 0, and t, f, y or n.
func Bool(s string) (bool, error) {
	switch strings.ToLower(strings.TrimSpace(s)) {
	case "true", "t", "yes", "y", "on", "1":
		return true, nil
	case "false", "f", "no", "n", "off", "0":
		return false, nil
	}
	return false, fmt.Errorf("%.40q is not true or false", s)
}

// JobID reads an id such as 17 or #17.
func JobID(s string) (int64, error) {
	id, err := strconv.ParseInt(strings.TrimPrefix(strings.TrimSpace(s), "#"), 10, 64)
	if err != nil || id < 1 {
		return 0, fmt.Errorf("%.40q is not a job id; an id is a whole number from 1", s)
	}
	return id, nil
}

// JobIDs reads ids that are separated by spaces or commas, leaving out repeats.
func JobIDs(s string) ([]int64, error) {
	if text := groupedID.FindString(s); text != "" {
		return nil, fmt.Errorf("%.40q could be one id or two; write an id without commas or leading zeros", text)
	}
	var ids []int64
	seen := map[int64]bool{}
	for word := range strings.FieldsSeq(strings.ReplaceAll(s, ",", " ")) {
		id, err := JobID(word)
		if err != nil {
			return nil, err
		}
		if !seen[id] {
			seen[id], ids = true, append(ids, id)
		}
	}
	return ids, nil
}
