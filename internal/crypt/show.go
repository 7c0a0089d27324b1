package crypt

import (
	"context"
	"reflect"
)

// Show applies [Keys.ShowText] or [Keys.ShowJSON] to every encrypted value that the exported fields
// of *v lead to. It goes by the values and not by a list of fields, so that a new field cannot be missed.
func Show[T any](ctx context.Context, k *Keys, v *T) { k.show(ctx, reflect.ValueOf(v)) }

func (k *Keys) show(ctx context.Context, v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		k.show(ctx, v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			if field := v.Field(i); field.CanSet() {
				k.show(ctx, field)
			}
		}
	case reflect.String:
		if s := v.String(); IsText(s) {
			v.SetString(k.ShowText(ctx, s))
		} else if IsJSON(s) {
			v.SetString(string(k.ShowJSON(ctx, []byte(s))))
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			v.SetBytes(k.ShowJSON(ctx, v.Bytes()))
			return
		}
		for i := range v.Len() {
			k.show(ctx, v.Index(i))
		}
	case reflect.Map:
		if texts, ok := reflect.TypeAssert[map[string]string](v); ok {
			for key, text := range texts {
				texts[key] = k.ShowText(ctx, text)
			}
		}
	default:
	}
}
