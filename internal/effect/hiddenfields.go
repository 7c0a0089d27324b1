package effect

import (
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
)

// hiddenFields collects the data in a value that encoding/json leaves out.
type hiddenFields struct {
	// lines has the path and the value of each piece, in no order.
	lines []string
	// visiting holds what leads to the current value, so that a cycle ends.
	visiting map[reference]bool
	err      error
}

type reference struct {
	address uintptr
	of      reflect.Type
}

// walk visits v, which is hidden if an unexported field leads to it.
func (h *hiddenFields) walk(v reflect.Value, path string, hidden bool) {
	if !v.IsValid() || v.IsZero() || hidden && holdsMachinery(v.Type(), map[reflect.Type]bool{}) {
		return
	}
	kind := v.Kind()
	if kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice {
		ref := reference{v.Pointer(), v.Type()}
		if h.visiting[ref] {
			return
		}
		h.visiting[ref] = true
		defer delete(h.visiting, ref)
	}
	switch {
	case encodesItself(v.Type()):
		if hidden {
			h.addJSON(v, path)
		}
	case encodesItself(reflect.PointerTo(v.Type())):
		// encoding/json skips the method of a value without an address, and writes a big.Int as {}.
		h.addJSON(addressable(v).Addr(), path)
	case kind == reflect.Pointer || kind == reflect.Interface:
		h.walk(v.Elem(), path, hidden)
	case kind == reflect.Struct:
		h.walkStruct(addressable(v), path, hidden)
	case kind == reflect.Map || kind == reflect.Slice || kind == reflect.Array:
		h.walkElements(v, path, hidden)
	case hidden:
		h.add(path, scalar(v))
	}
}

func (h *hiddenFields) walkStruct(v reflect.Value, path string, hidden bool) {
	// The unexported fields of a protobuf message are caches.
	_, protobuf := v.Addr().Type().MethodByName("ProtoReflect")
	for field, value := range v.Fields() {
		tag := field.Tag.Get("json")
		if tag == "-" || field.Name == "_" || protobuf && !field.IsExported() {
			continue
		}
		// reflect reads an unexported field only through its address.
		value = reflect.NewAt(field.Type, value.Addr().UnsafePointer()).Elem()
		name, _, _ := strings.Cut(tag, ",")
		if field.Anonymous && name == "" && reflect.Indirect(value).Kind() == reflect.Struct {
			h.walk(value, path, hidden) // JSON promotes its fields
		} else {
			h.walk(value, path+"."+cmp.Or(name, field.Name), hidden || !field.IsExported())
		}
	}
}

func (h *hiddenFields) walkElements(v reflect.Value, path string, hidden bool) {
	if elem := v.Type().Elem().Kind(); !hidden && (elem <= reflect.Complex128 || elem == reflect.String) {
		return
	}
	for key, value := range v.Seq2() {
		name := scalar(key)
		if text, ok := reflect.TypeAssert[encoding.TextMarshaler](key); ok {
			data, err := text.MarshalText()
			name, h.err = string(data), cmp.Or(h.err, err)
		}
		at := path + "[" + name + "]"
		if hidden {
			h.add(at, "") // an element counts even if it is zero
		}
		h.walk(value, at, hidden)
	}
}

func (h *hiddenFields) add(path, value string) {
	h.lines = append(h.lines, fmt.Sprintf("\n%q=%s", path, value))
}

func (h *hiddenFields) addJSON(v reflect.Value, path string) {
	data, err := input.Encode(v.Interface())
	if err == nil {
		data, err = sortKeys(data)
	}
	h.add(path, string(data))
	h.err = cmp.Or(h.err, err)
}

// scalar writes a value in full, where its String method might round or mask it.
func scalar(v reflect.Value) string {
	switch {
	case v.CanInt():
		return fmt.Sprint(v.Int())
	case v.CanUint():
		return fmt.Sprint(v.Uint())
	default:
		return fmt.Sprintf("%#v", v)
	}
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func encodesItself(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// holdsMachinery reports whether t is something like a client or a cache, which
// differs between processes and which other goroutines may be changing.
func holdsMachinery(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] || encodesItself(reflect.PointerTo(t)) {
		return false
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return holdsMachinery(t.Elem(), seen)
	case reflect.Struct:
		for field := range t.Fields() {
			if field.Tag.Get("json") != "-" && holdsMachinery(field.Type, seen) {
				return true
			}
		}
	default:
	}
	return t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic"
}
