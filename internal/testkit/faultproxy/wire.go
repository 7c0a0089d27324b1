package faultproxy

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5/pgproto3"
)

// headerSize covers a message's type byte and its length.
const headerSize = 5

// readStartup returns the client's first packet, having declined any request for encryption.
func readStartup(r io.Reader, w io.Writer) ([]byte, error) {
	for {
		var packet bytes.Buffer
		if err := readSized(&packet, r); err != nil {
			return nil, err
		}
		body := packet.Bytes()[4:]
		if new(pgproto3.SSLRequest).Decode(body) != nil && new(pgproto3.GSSEncRequest).Decode(body) != nil {
			return packet.Bytes(), nil
		}
		if _, err := w.Write([]byte{'N'}); err != nil {
			return nil, err
		}
	}
}

// readMessage appends one message to buf, byte for byte. body is valid until buf next changes.
func readMessage(buf *bytes.Buffer, r *bufio.Reader) (kind byte, body []byte, err error) {
	start := buf.Len()
	if kind, err = r.ReadByte(); err != nil {
		return 0, nil, err
	}
	buf.WriteByte(kind)
	if err := readSized(buf, r); err != nil {
		buf.Truncate(start)
		return 0, nil, err
	}
	return kind, buf.Bytes()[start+headerSize:], nil
}

// readSized appends a length, which counts itself, and the bytes that it announces.
func readSized(buf *bytes.Buffer, r io.Reader) error {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return err
	}
	n := int64(binary.BigEndian.Uint32(length[:]))
	if n < 4 {
		return fmt.Errorf("impossible message length %d", n)
	}
	buf.Write(length[:])
	_, err := io.CopyN(buf, r, n-4)
	return err
}

// session follows a client's prepared statements and portals, to know what it executes.
type session struct {
	prepared   map[string]string // SQL by statement name
	portals    map[string]string // SQL by portal name
	statements []string          // executed since the last round trip ended
}

// step is what a client's message means for the proxy.
type step int

const (
	gather  step = iota // more follows before the client waits
	forward             // the client may be waiting, but not for ReadyForQuery
	endTrip             // the server will answer with ReadyForQuery
)

// observe leaves a message that it cannot decode for the server to refuse.
func (s *session) observe(kind byte, body []byte) step {
	switch kind {
	case 'P':
		if m := new(pgproto3.Parse); m.Decode(body) == nil {
			s.prepared[m.Name] = m.Query
		}
	case 'B':
		if m := new(pgproto3.Bind); m.Decode(body) == nil {
			s.portals[m.DestinationPortal] = s.prepared[m.PreparedStatement]
		}
	case 'E':
		if m := new(pgproto3.Execute); m.Decode(body) == nil {
			s.statements = append(s.statements, s.portals[m.Portal])
		}
	case 'C':
		if m := new(pgproto3.Close); m.Decode(body) == nil && m.ObjectType == 'S' {
			delete(s.prepared, m.Name)
		}
	case 'D': // Describe
	case 'Q':
		if m := new(pgproto3.Query); m.Decode(body) == nil {
			s.statements = append(s.statements, m.String)
		}
		return endTrip
	case 'S', 'F': // Sync, FunctionCall
		return endTrip
	default:
		return forward
	}
	return gather
}
