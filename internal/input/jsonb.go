package input

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// JSONB prepares JSON for a cast to jsonb, by writing each \u escape of a
// character beyond ASCII as the character itself. json.Marshal writes such
// escapes for U+2028 and U+2029, and raw JSON may hold any.
//
// pgx sets no client_encoding, so a LATIN1 or SQL_ASCII database stores UTF-8
// byte for byte and returns it whole. But jsonb converts an escape to the
// database's encoding, which either fails or gives bytes that are not UTF-8.
//
// Encode leaves the escapes in, because stored fingerprints are hashes of its output.
func JSONB(json string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(json); {
		skip := strings.IndexByte(json[i:], '\\')
		if skip < 0 {
			break
		}
		i += skip
		r, n := escapedRune(json[i:])
		if r >= utf8.RuneSelf {
			out.WriteString(json[copied:i])
			out.WriteRune(r)
			copied = i + n
		}
		i += n
	}
	if copied == 0 {
		return json
	}
	out.WriteString(json[copied:])
	return out.String()
}

// escapedRune reads the escape that s starts with, and returns its length. The
// rune is -1 unless it is a \u escape, or a pair of them, for a whole character.
func escapedRune[T string | []byte](s T) (rune, int) {
	r, ok := unicodeEscape(s)
	switch {
	case !ok:
		return -1, 2
	case !utf16.IsSurrogate(r):
		return r, 6
	}
	low, _ := unicodeEscape(s[6:])
	if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
		return -1, 6
	}
	return r, 12
}
