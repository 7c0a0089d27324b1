package shape

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
)

// Check says how a JSON value fails to fit an outline. It is stricter than decoding, which
// takes null or misnamed fields and leaves an empty value. Everything fits an empty outline.
func Check(outline string, value []byte) error {
	if outline == "" {
		return nil
	}
	want, outlineErr := input.Decode[any]([]byte(outline))
	got, valueErr := input.Decode[any](value)
	if err := errors.Join(outlineErr, valueErr); err != nil {
		return err
	}
	fields, isObject := want.(map[string]any)
	if want == anything || isObject && len(fields) == 0 && got == nil {
		return nil
	}
	if err := fit("the result", want, got); err != nil {
		return err
	}
	given, _ := got.(map[string]any)
	id, hasID := fields[member(fields, "id")]
	switch {
	case got == nil:
		return errors.New("the result is null, so the handler would get an empty value")
	case got == "", len(fields) > 0 && fields["*"] == nil && !slices.ContainsFunc(slices.Collect(maps.Values(given)), filled):
		return errors.New("the result is empty")
	case hasID && id != anything && !filled(given[member(given, "id")]):
		return errors.New(`the result has no "id"`)
	}
	return nil
}

func filled(v any) bool { return v != nil && v != "" }

// member returns object's spelling of a name, which encoding/json matches whatever its capitals.
// If object has no such member, it returns name.
func member(object map[string]any, name string) string {
	if _, ok := object[name]; ok {
		return name
	}
	for key := range object {
		if strings.EqualFold(key, name) {
			return key
		}
	}
	return name
}

func fit(where string, want, got any) error {
	if got == nil {
		return nil
	}
	switch want := want.(type) {
	case map[string]any:
		return fitObject(where, want, got)
	case []any:
		items, ok := got.([]any)
		if !ok {
			return fmt.Errorf("%s must be a list", where)
		}
		for i := 0; i < len(items) && len(want) > 0; i++ {
			if err := fit("an item of "+where, want[0], items[i]); err != nil {
				return err
			}
		}
	case string:
		if wanted := misfit(want, got); wanted != "" {
			return fmt.Errorf("%s must be %s", where, wanted)
		}
	}
	return nil
}

func fitObject(where string, want map[string]any, got any) error {
	given, ok := got.(map[string]any)
	if !ok {
		return fmt.Errorf("%s must be an object", where)
	}
	spelled := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		key := member(want, name)
		if other, twice := spelled[key]; twice {
			return fmt.Errorf("%s has both %.60q and %.60q, which the handler would read as one field", where, other, name)
		}
		spelled[key] = name
		field, known := want[key]
		if !known {
			field, known = want["*"]
		}
		if !known {
			return fmt.Errorf("%s has the field %.60q, which the handler would ignore", where, name)
		}
		if err := fit(fmt.Sprintf("the field %.60q", name), field, given[name]); err != nil {
			return err
		}
	}
	return nil
}

// misfit describes what the word stands for, unless got is that.
func misfit(word string, got any) string {
	text, isText := got.(string)
	number, isNumber := got.(json.Number)
	_, isBool := got.(bool)
	switch {
	case word == "string" && !isText:
		return "a string, in quotes"
	case word == "boolean" && !isBool:
		return "true or false"
	case word == "number" && !isNumber:
		return "a number"
	case word == "integer" && (!isNumber || strings.ContainsAny(number.String(), ".eE")):
		return "a whole number"
	case word == "time" && new(time.Time).UnmarshalText([]byte(text)) != nil:
		return `a time such as "2030-01-31T09:00:00Z"`
	}
	return ""
}
