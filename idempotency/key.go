package idempotency

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

const (
	keyHeader = "Idempotency-Key"
	maxKey    = 255
)

var (
	// A quoted key is a string of RFC 8941, and a bare one is its content.
	quotedKey = regexp.MustCompile(`^"((?:[ !#-\[\]-~]|\\["\\])*)"$`)
	bareKey   = regexp.MustCompile(`^[!#-~][ -~]*$`)
	unescape  = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
)

// parseKey reads the key from the header's values, of which there is at least one.
func parseKey(values []string) (key string, _ error) {
	for i, value := range values {
		value = strings.Trim(value, " \t")
		if quoted := quotedKey.FindStringSubmatch(value); quoted != nil {
			value = unescape.Replace(quoted[1])
		} else if !bareKey.MatchString(value) {
			value = ""
		}
		if strings.TrimSpace(value) == "" || len(value) > maxKey {
			return "", fmt.Errorf("the %s must be 1 to %d printable ASCII characters, bare or in double quotes", keyHeader, maxKey)
		}
		if i > 0 && value != key {
			return "", fmt.Errorf("the request has more than one %s", keyHeader)
		}
		key = value
	}
	return key, nil
}

// readBody returns the whole body, or an *http.MaxBytesError.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, error) {
	if r.ContentLength > limit {
		return nil, &http.MaxBytesError{Limit: limit}
	}
	if r.Body == nil {
		return nil, nil
	}
	var body bytes.Buffer
	_, err := io.Copy(&body, http.MaxBytesReader(w, r.Body, limit))
	return body.Bytes(), err
}

// fingerprint hashes what a key stands for. Records store it, so it must never change.
func fingerprint(r *http.Request, body []byte) []byte {
	// A router may have stripped a prefix from r.URL, and other middleware may have read a form from the body.
	sent, _, _ := strings.Cut(r.RequestURI, "?")
	form := r.PostForm.Encode()
	h := sha256.New()
	fmt.Fprintf(h, "%q %q %q %q %q\n", r.Method, sent, r.URL.EscapedPath(), r.URL.RawQuery, form)
	h.Write(body)
	return h.Sum(nil)
}
