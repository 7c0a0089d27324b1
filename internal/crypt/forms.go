package crypt

import (
	"bytes"
	"context"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/fencepost-go/fencepost/internal/input"
)

// Hidden is shown in place of a value that cannot or must not be decrypted.
const Hidden = "encrypted"

// HiddenJSON is [Hidden] in place of JSON.
const HiddenJSON = `"` + Hidden + `"`

// The stored forms. The schema repeats their prefixes.
//
// A struct or a map would take any object, and leave its fields empty. An array of a string
// and an object decodes into none of those, nor into a string, a number or a slice of either.
const (
	jsonPrefix = `["$encrypted",`
	jsonHead   = jsonPrefix + `{"v1":"`
	jsonTail   = `"}]`
	textPrefix = "$encrypted:v1:"
)

var encoding = base64.RawStdEncoding

// IsJSON reports whether stored JSON is encrypted.
func IsJSON[T ~string | ~[]byte](stored T) bool {
	return len(stored) >= len(jsonPrefix) && string(stored[:len(jsonPrefix)]) == jsonPrefix
}

// IsText reports whether stored text is encrypted.
func IsText(stored string) bool { return strings.HasPrefix(stored, textPrefix) }

// EncryptJSON returns JSON as it is to be stored, which is JSON too. Empty stays empty.
func EncryptJSON[T ~string | ~[]byte](k *Keys, plain T) T {
	if k == nil || len(plain) == 0 {
		return plain
	}
	value := k.encrypt([]byte(plain))
	out := append(make([]byte, 0, len(jsonHead)+encoding.EncodedLen(len(value))+len(jsonTail)), jsonHead...)
	return T(append(encoding.AppendEncode(out, value), jsonTail...))
}

// DecryptJSON undoes [EncryptJSON], also after jsonb has respaced the value. Plain JSON comes back as it is.
func (k *Keys) DecryptJSON(ctx context.Context, stored []byte) ([]byte, error) {
	if !IsJSON(stored) {
		return stored, nil
	}
	parts := bytes.SplitN(stored[len(jsonPrefix):], []byte(`"`), 5)
	if len(parts) != 5 || string(parts[1]) != "v1" {
		return nil, errDamaged
	}
	return k.decode(ctx, parts[3])
}

// Decode is input.Decode for stored JSON.
func Decode[T any](ctx context.Context, k *Keys, stored []byte) (v T, err error) {
	if stored, err = k.DecryptJSON(ctx, stored); err != nil {
		return v, err
	}
	return input.Decode[T](stored)
}

// EncryptText returns a message as it is to be stored. Empty stays empty. The schema keeps
// only input.MaxMessage characters, so the message is first cut to what fits in those.
func (k *Keys) EncryptText(plain string) string {
	if k == nil || plain == "" {
		return plain
	}
	const ellipsis = "…"
	if room := encoding.DecodedLen(input.MaxMessage-len(textPrefix)) - k.overhead(); len(plain) > room {
		end := room - len(ellipsis)
		for end > 0 && !utf8.RuneStart(plain[end]) {
			end--
		}
		plain = plain[:end] + ellipsis
	}
	return textPrefix + encoding.EncodeToString(k.encrypt([]byte(plain)))
}

// DecryptText undoes [Keys.EncryptText]. Plain text comes back as it is.
func (k *Keys) DecryptText(ctx context.Context, stored string) (string, error) {
	if !IsText(stored) {
		return stored, nil
	}
	plain, err := k.decode(ctx, []byte(stored[len(textPrefix):]))
	return string(plain), err
}

// ShowText is [Keys.DecryptText] for text that only people read. It returns [Hidden] in place of an error.
func (k *Keys) ShowText(ctx context.Context, stored string) string {
	plain, err := k.DecryptText(ctx, stored)
	if err != nil {
		return Hidden
	}
	return plain
}

// ShowJSON is [Keys.ShowText] for JSON.
func (k *Keys) ShowJSON(ctx context.Context, stored []byte) []byte {
	plain, err := k.DecryptJSON(ctx, stored)
	if err != nil {
		return []byte(HiddenJSON)
	}
	return plain
}

// ForLog returns a message from the user's code as a log may hold it.
func (k *Keys) ForLog(message string) string {
	if k == nil {
		return message
	}
	return Hidden
}

// EncryptBytes returns bytes as they are to be stored. It needs keys, since plain bytes may look like anything.
func (k *Keys) EncryptBytes(plain []byte) []byte { return k.encrypt(plain) }

// DecryptBytes undoes [Keys.EncryptBytes]. The caller must know that stored is encrypted.
func (k *Keys) DecryptBytes(ctx context.Context, stored []byte) ([]byte, error) {
	return k.decrypt(ctx, stored)
}

func (k *Keys) decode(ctx context.Context, encoded []byte) ([]byte, error) {
	value, err := encoding.AppendDecode(nil, encoded)
	if err != nil {
		return nil, errDamaged
	}
	return k.decrypt(ctx, value)
}
