// Package shape outlines the JSON of a Go type, so that a program which lacks the
// type can show what is expected, and question a value that does not fit.
//
// An outline is JSON too: {"id":"string","lines":[{"cents":"integer"}]}. The member "*" stands
// for every key of a map. Rows hold outlines, so a word that is not known must fit anything.
package shape

import (
	"cmp"
	"encoding"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"
)

// An outline loses its deepest levels until it is at most maxBytes long.
const (
	maxBytes = 1500
	maxDepth = 3
)

const anything = "any"

var outlines sync.Map

// Of returns the outline of T.
func Of[T any]() string {
	t := reflect.TypeFor[T]()
	if known, ok := outlines.Load(t); ok {
		return known.(string)
	}
	var text []byte
	for depth := maxDepth; text == nil || len(text) > maxBytes; depth-- {
		text, _ = json.Marshal(outline(t, depth)) // it holds only strings, slices and maps
	}
	outlines.Store(t, string(text))
	return string(text)
}

func outline(t reflect.Type, depth int) any {
	t = pointee(t)
	switch self := reflect.PointerTo(t); {
	case t == reflect.TypeFor[time.Time]():
		return "time"
	case t == reflect.TypeFor[json.Number]():
		return "number"
	// A provider's struct often decodes itself only to accept an id as well, so its fields still tell what is expected.
	case self.Implements(reflect.TypeFor[json.Unmarshaler]()) && !hasTags(t):
		return anything
	case self.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()), t.Kind() == reflect.String,
		t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return "string"
	}
	switch kind := t.Kind(); {
	case kind == reflect.Bool:
		return "boolean"
	case kind >= reflect.Int && kind <= reflect.Uintptr:
		return "integer"
	case kind == reflect.Float32 || kind == reflect.Float64:
		return "number"
	case depth <= 0:
		return anything
	case kind == reflect.Slice || kind == reflect.Array:
		return []any{outline(t.Elem(), depth-1)}
	case kind == reflect.Map:
		return map[string]any{"*": outline(t.Elem(), depth-1)}
	case kind == reflect.Struct:
		return members(t, depth, nil)
	}
	return anything
}

func pointee(t reflect.Type) reflect.Type {
	// A pointer type can be its own element.
	for i := 0; i < maxDepth && t.Kind() == reflect.Pointer; i++ {
		t = t.Elem()
	}
	return t
}

func hasTags(t reflect.Type) bool {
	return t.Kind() == reflect.Struct && slices.ContainsFunc(reflect.VisibleFields(t), func(f reflect.StructField) bool { return f.Tag.Get("json") != "" })
}

// members outlines a struct's fields, with those of the structs that it embeds.
func members(t reflect.Type, depth int, outer []reflect.Type) map[string]any {
	all, own := map[string]any{}, map[string]any{}
	for f := range t.Fields() {
		name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch inner := pointee(f.Type); {
		case f.Tag.Get("json") == "-":
		case f.Anonymous && name == "" && inner.Kind() == reflect.Struct:
			if !slices.Contains(outer, inner) {
				maps.Copy(all, members(inner, depth, append(outer, t)))
			}
		case !f.IsExported():
		case slices.Contains(strings.Split(options, ","), "string"):
			own[cmp.Or(name, f.Name)] = "string"
		default:
			own[cmp.Or(name, f.Name)] = outline(f.Type, depth-1)
		}
	}
	maps.Copy(all, own)
	return all
}
