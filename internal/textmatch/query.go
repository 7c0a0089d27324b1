// Package textmatch compares what an operator types with stored keys and JSON, and errors with each other.
package textmatch

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// A Query is the words of a search. It matches whole words only, whatever the capitals.
type Query struct {
	typed string
	// words are as typed, and lower is the same in lower case.
	words, lower []string
}

// Parse reads text such as "invoice 42", "Invoice:42", "#42" or "ch_1".
func Parse(text string) Query {
	return Query{strings.TrimFunc(text, isBlank), split(text), split(strings.ToLower(text))}
}

func isBlank(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// split keeps dots, hyphens and the like inside a word, so that 42 is no part of 42.50 or of a UUID.
func split(text string) []string {
	words := strings.FieldsFunc(text, func(r rune) bool { return isBlank(r) || strings.ContainsRune(`:/#=,;?&"'()[]{}<>`, r) })
	for i := range words {
		words[i] = strings.TrimRight(words[i], ".!")
	}
	return slices.DeleteFunc(words, func(w string) bool { return w == "" })
}

// Empty reports whether the query has no words. It then matches nothing.
func (q Query) Empty() bool { return len(q.words) == 0 }

// LastWord is the id in "invoice 42". The query must not be empty.
func (q Query) LastWord() string { return q.words[len(q.words)-1] }

// Spellings returns the likely stored forms of the query, to look up in an index.
func (q Query) Spellings() []string {
	all := []string{q.typed, strings.Join(q.words, ":"), strings.Join(q.lower, ":")}
	if n := len(q.words); n > 1 {
		all = append(all, strings.Join(q.lower[:n-1], ":")+":"+q.LastWord())
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// Number returns the job id in "42", "#42" or "job 42".
func (q Query) Number() (int64, bool) {
	if len(q.lower) != 1 && (len(q.lower) != 2 || q.lower[0] != "job") {
		return 0, false
	}
	n, err := strconv.ParseInt(q.LastWord(), 10, 64)
	return n, err == nil
}

// IsNumber reports whether the query names this job id.
func (q Query) IsNumber(id int64) bool {
	n, ok := q.Number()
	return ok && n == id
}

// Is reports whether text is the query and nothing more.
func (q Query) Is(text string) bool {
	return !q.Empty() && slices.Equal(split(strings.ToLower(text)), q.lower)
}

// In reports whether text has the query's words in a row. It also finds "invoice 42" and "42" in invoice-42 and invoice_42.
func (q Query) In(text string) bool {
	if q.Empty() || text == "" {
		return false
	}
	text = strings.ToLower(text)
	if !strings.Contains(text, q.lower[len(q.lower)-1]) {
		return false
	}
	words := split(text)
	var parts []string
	for _, w := range words {
		if i := strings.LastIndexAny(w, "-_"); i > 0 && !strings.ContainsFunc(w[:i], unicode.IsDigit) && isDigits(w[i+1:]) {
			parts = append(parts, w[:i], w[i+1:])
		} else {
			parts = append(parts, w)
		}
	}
	return q.within(words) || q.within(parts)
}

func isDigits(s string) bool { return s != "" && strings.Trim(s, "0123456789") == "" }

func (q Query) within(words []string) bool {
	for i := 0; i+len(q.lower) <= len(words); i++ {
		if slices.Equal(words[i:i+len(q.lower)], q.lower) {
			return true
		}
	}
	return false
}

var plainRun = regexp.MustCompile(`[a-z0-9]+`)

// Pattern returns a regular expression, for PostgreSQL's ~*, that is found in all JSON in which
// InJSON finds the query. It is empty for an empty query.
func (q Query) Pattern() string {
	if q.Empty() {
		return ""
	}
	last := q.lower[len(q.lower)-1]
	// Other letters may be stored as escapes, and their case depends on the database's locale.
	if strings.ContainsFunc(last, func(r rune) bool { return r > unicode.MaxASCII }) || !plainRun.MatchString(last) {
		return "."
	}
	run := slices.MaxFunc(plainRun.FindAllString(last, -1), func(a, b string) int { return len(a) - len(b) })
	return `(^|[^a-z0-9]|\\[a-z]|\\u....)` + run + `($|[^a-z0-9])`
}

// mostMatches is how many of a value's fields InJSON reports.
const mostMatches = 3

// InJSON returns the values that match, each after its path, as in "args.invoice: 42". In "invoice 42" the
// first word may be part of a field's name, or of owner, which says what the JSON as a whole is about.
func (q Query) InJSON(root, owner, data string) (found []string) {
	if q.Empty() || data == "" {
		return nil
	}
	decoder := json.NewDecoder(strings.NewReader(data))
	decoder.UseNumber()
	var value any
	if decoder.Decode(&value) != nil {
		return nil
	}
	eachLeaf(value, "", func(path, leaf string) {
		if len(found) < mostMatches && (q.In(leaf) || q.namesField(owner, path, leaf)) {
			found = append(found, fmt.Sprintf("%s%s: %.200s", root, path, leaf))
		}
	})
	return found
}

func eachLeaf(value any, path string, visit func(path, leaf string)) {
	switch v := value.(type) {
	case nil:
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			eachLeaf(v[name], fmt.Sprintf("%.200s.%.100s", path, name), visit)
		}
	case []any:
		for _, item := range v {
			eachLeaf(item, path, visit)
		}
	default:
		visit(path, fmt.Sprint(v))
	}
}

var separators = strings.NewReplacer("_", "", "-", "", ".", "")

// namesField reports whether the query is a field's name followed by its value. A bare value has no name to differ from.
func (q Query) namesField(owner, path, leaf string) bool {
	n := len(q.lower) - 1
	if n == 0 || !(Query{words: q.words[n:], lower: q.lower[n:]}).In(leaf) {
		return false
	}
	if strings.EqualFold(path, ".id") {
		path = owner + path
	}
	return path == "" && strings.EqualFold(leaf, q.lower[n]) ||
		strings.Contains(separators.Replace(strings.ToLower(path)), separators.Replace(strings.Join(q.lower[:n], "")))
}
