package idempotency

import (
	"bytes"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/request"
)

// unsafeHeaders are never stored: they hold credentials, or describe one exchange and not the response.
var unsafeHeaders = []string{
	"Set-Cookie", "Set-Cookie2", "Cookie", "Authorization", "Authentication-Info", "Www-Authenticate",
	"Proxy-Authorization", "Proxy-Authenticate", "Proxy-Authentication-Info",
	"Connection", "Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "Date", "Content-Length",
}

// recorder holds the handler's response back until it has been stored. If the handler
// flushes, or writes more than can be stored, the response goes out as it is written.
type recorder struct {
	client http.ResponseWriter
	limit  int64
	// mayStream is asked before anything goes out early.
	mayStream func() error

	// header is the handler's, and written is a copy of it from when the status was.
	header, written http.Header
	// outer has the headers that other middleware had set. It will set them for a replay too.
	outer  http.Header
	status int
	body   bytes.Buffer

	streaming, tooLong bool
	// err is why the client did not get all that the handler wrote.
	err error
}

func newRecorder(client http.ResponseWriter, limit int64, mayStream func() error) *recorder {
	return &recorder{client: client, limit: limit, mayStream: mayStream, header: client.Header().Clone(), outer: client.Header().Clone()}
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("invalid WriteHeader code %v", status)) // as net/http would, but before it is stored
	}
	if r.status == 0 && status >= http.StatusOK {
		r.status, r.written = status, r.header.Clone()
	}
}

func (r *recorder) Write(data []byte) (n int, _ error) {
	r.WriteHeader(http.StatusOK)
	if r.tooLong = r.tooLong || int64(r.body.Len()+len(data)) > r.limit; r.tooLong {
		r.stream()
	} else {
		n, _ = r.body.Write(data)
	}
	if r.streaming && r.err == nil {
		n, r.err = r.client.Write(data)
	}
	return n, r.err
}

func (r *recorder) Flush() { _ = r.FlushError() }

// FlushError, SetReadDeadline and SetWriteDeadline are for http.ResponseController.
// There is no Unwrap, since a hijacked connection would have no response to store.
func (r *recorder) FlushError() error {
	r.WriteHeader(http.StatusOK)
	if r.stream(); r.err != nil {
		return r.err
	}
	return http.NewResponseController(r.client).Flush()
}

func (r *recorder) SetReadDeadline(t time.Time) error {
	return http.NewResponseController(r.client).SetReadDeadline(t)
}

func (r *recorder) SetWriteDeadline(t time.Time) error {
	return http.NewResponseController(r.client).SetWriteDeadline(t)
}

func (r *recorder) stream() {
	if r.streaming || r.err != nil {
		return
	}
	if r.err = r.mayStream(); r.err == nil {
		r.streaming, r.err = true, r.sendHeld()
	}
}

func (r *recorder) sendHeld() error {
	clear(r.client.Header())
	maps.Copy(r.client.Header(), r.written)
	r.client.WriteHeader(r.status)
	if r.body.Len() == 0 {
		return nil
	}
	_, err := r.client.Write(r.body.Bytes())
	return err
}

// finish sends what is still held back, and the trailers.
func (r *recorder) finish() {
	if !r.streaming {
		_ = r.sendHeld() // a client that has gone will retry
	}
	maps.Copy(r.client.Header(), r.header)
}

// final reports whether the response is the request's outcome, and not an invitation to try again.
func (r *recorder) final() bool {
	switch r.status {
	case http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return false
	}
	return r.status < 400 || r.status < 500 && r.written.Get("Retry-After") == ""
}

// response returns what a replay needs.
func (r *recorder) response() *request.Response {
	stored := &request.Response{Status: int32(r.status), Body: r.body.Bytes()}
	for name, values := range r.written {
		unsafe := slices.Contains(unsafeHeaders, http.CanonicalHeaderKey(name)) || strings.HasPrefix(name, http.TrailerPrefix)
		if unsafe || slices.Equal(values, r.outer[name]) {
			continue
		}
		for _, value := range values {
			stored.Header = append(stored.Header, []byte(name), []byte(value))
		}
	}
	return stored
}

func replay(w http.ResponseWriter, stored *request.Response) {
	header := http.Header{}
	for pair := range slices.Chunk(stored.Header, 2) {
		header[string(pair[0])] = append(header[string(pair[0])], string(pair[1]))
	}
	maps.Copy(w.Header(), header)
	w.Header().Set("Idempotent-Replayed", "true")
	w.WriteHeader(int(stored.Status))
	_, _ = w.Write(stored.Body) // a client that has gone will retry
}
