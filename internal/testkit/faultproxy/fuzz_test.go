package faultproxy

import (
	"bufio"
	"bytes"
	"testing"
)

func FuzzWire(f *testing.F) {
	for _, seed := range []string{"Q\x00\x00\x00\x0bcommit\x00", "P\x00\x00\x00\x0as\x00q\x00\x00\x00S\x00\x00\x00\x04", "B\x00\x00\x00\x03", "E\xff\xff\xff\xffx", ""} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		s := session{prepared: map[string]string{}, portals: map[string]string{}}
		var relayed bytes.Buffer
		whole := 0
		for r := bufio.NewReader(bytes.NewReader(stream)); ; {
			kind, body, err := readMessage(&relayed, r)
			if err != nil {
				break
			}
			s.observe(kind, body)
			whole += headerSize + len(body)
		}
		if !bytes.Equal(relayed.Bytes(), stream[:whole]) {
			t.Fatalf("relayed %q, and the whole messages are %q", relayed.Bytes(), stream[:whole])
		}
	})
}
