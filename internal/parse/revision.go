package parse

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Revision reads when a call last changed, as display.Revision writes it or as a time.
func Revision(s string) (time.Time, error) {
	digits, isWord := strings.CutPrefix(strings.ToLower(strings.TrimSpace(s)), "rev-")
	micros, err := strconv.ParseInt(digits, 36, 64)
	if t := time.UnixMicro(micros).UTC(); isWord && err == nil && micros > 0 && t.Year() <= 9999 {
		return t, nil
	}
	if t, err := Time(s); err == nil && !t.IsZero() {
		return t, nil
	}
	return time.Time{}, fmt.Errorf("%.40q is not a call's revision, which starts with rev-", s)
}
