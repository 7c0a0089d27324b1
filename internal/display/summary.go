package display

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

// Error cuts an error down to a table's cell. It keeps more of the end than of the start, since
// Go puts the cause last, and leaves out a panic's stack. It escapes nothing.
func (st Style) Error(s string) string {
	s, _, _ = strings.Cut(strings.TrimSpace(s), "\n\ngoroutine ")
	runes := []rune(strings.NewReplacer("\r\n", "; ", "\n", "; ").Replace(s))
	if len(runes) <= st.briefLimit {
		return string(runes)
	}
	head := st.briefKept / 3
	return string(runes[:head]) + "…" + string(runes[len(runes)-(st.briefKept-head):])
}

// outcomeWords are found in the names of the fields that tell how a call went.
var outcomeWords = []string{"status", "state", "outcome", "result", "declin", "fail", "error", "reason", "success", "approved", "paid"}

// Fields words a JSON object as "status: declined, id: ch_1", with the fields that tell how
// a call went first, so that cutting the line cannot hide them. Other JSON stays as it is.
func Fields(data []byte) string {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) != nil || len(object) == 0 {
		return string(data)
	}
	var first, rest []string
	for _, name := range slices.Sorted(maps.Keys(object)) {
		var compact bytes.Buffer
		_ = json.Compact(&compact, object[name]) // it has just been parsed
		value := compact.String()
		if len(value) > len(`""`) {
			value = strings.TrimSuffix(strings.TrimPrefix(value, `"`), `"`)
		}
		if slices.ContainsFunc(outcomeWords, func(w string) bool { return strings.Contains(strings.ToLower(name), w) }) {
			first = append(first, name+": "+value)
		} else {
			rest = append(rest, name+": "+value)
		}
	}
	return strings.Join(append(first, rest...), ", ")
}
