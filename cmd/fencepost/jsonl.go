package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

// Limits on the input of one enqueue, all of which is checked before any is stored.
const (
	maxInputBytes = 256 << 20
	maxInputJobs  = 1_000_000
)

const byteOrderMark = "\uFEFF"

// readText reads all of r as UTF-8, converting from UTF-16 if that is what it holds.
func readText(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	switch {
	case err != nil:
		return nil, err
	case int64(len(data)) > limit:
		return nil, fmt.Errorf("it is over the limit of %d MiB; split it", limit>>20)
	case len(data) < 2:
		return data, nil
	// JSON starts with an ASCII character, which gives UTF-16 away even without a mark.
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewDecoder().Bytes(data)
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewDecoder().Bytes(data)
	}
	return data, nil
}

// lines yields the lines of text that are not blank, with their numbers from 1.
func lines(text []byte) iter.Seq2[int, []byte] {
	end := []byte("\n")
	if !bytes.Contains(text, end) {
		end = []byte("\r")
	}
	return func(yield func(int, []byte) bool) {
		n := 0
		for line := range bytes.SplitSeq(text, end) {
			n++
			// Files that were joined have a mark at the start of each part.
			line = trimmed(line)
			if len(line) > 0 && !yield(n, line) {
				return
			}
		}
	}
}

func trimmed(text []byte) []byte {
	return bytes.TrimSpace(bytes.TrimLeft(text, byteOrderMark))
}

// spansLines reports whether text is one JSON value that is laid out over several lines.
func spansLines(text []byte) bool {
	text = trimmed(text)
	return bytes.ContainsAny(text, "\r\n") && json.Valid(text)
}

// checkJSON says why text is not one JSON value.
func checkJSON(text []byte) error {
	if !utf8.Valid(text) {
		return errors.New("the text is not UTF-8; save it as UTF-8 or UTF-16")
	}
	if json.Valid(text) {
		return nil
	}
	err := json.Unmarshal(text, new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not JSON at column %d: %w", utf8.RuneCount(text[:min(int(syntax.Offset), len(text))]), err)
	}
	return err
}
