package sheet_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/fencepost-go/fencepost/internal/sheet"
)

func read(text string) string {
	rows, err := sheet.Read(strings.NewReader(text), 1<<20, []string{"call_id"}, []string{"note"})
	if err != nil {
		return err.Error()
	}
	var cells []string
	for _, r := range rows {
		if r.Cells["call_id"] != "" {
			cells = append(cells, r.Cells["call_id"], r.Cells["note"])
		}
	}
	return fmt.Sprintf("%q", cells)
}

func TestCellsStayText(t *testing.T) {
	for cell, guarded := range map[string]bool{
		"=1+1": true, "+1": true, "-1": true, "@a": true, "\t=1": true, "007": true, "1e5": true, "TRUE": true, "Mar-1": true,
		"invoice:42": false, "2030-01-31 09:00:00 UTC": false, `{"id":"string"}`: false, "a;=1": false, "marketing": false,
	} {
		var out strings.Builder
		if err := sheet.Write(&out, [][]string{{"call_id", "note"}, {"a", cell}}); err != nil {
			t.Fatal(err)
		}
		if guarded {
			cell = "'" + cell
		}
		if got, want := read(out.String()), fmt.Sprintf("%q", []string{"a", cell}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFilesLoadAsSpreadsheetsSaveThem(t *testing.T) {
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("call_id\tx\tnote\r\na\t\té, b\r\n")
	for _, text := range []string{
		wide,
		"\ufeffcall_id,note\r\na,\"é, b\"",
		"sep=;\nCall ID;Note;;\na;é, b;;\n;;;\n",
		"A \"title\"\n\nnote, other, call-id\n\"é, b\", \xe9, a \n",
		"call_id,note\ra,\"é, b\"\r",
	} {
		if got := read(text); got != `["a" "é, b"]` {
			t.Errorf("%q: got %s", text, got)
		}
	}
	for text, want := range map[string]string{
		"PK\x03\x04":                   "no row names the columns call_id",
		"call_id,note,Note\n":          "note twice",
		"call_id,note\na,b,c\n":        "line 2 has more cells",
		"call_id,note\na,\xe9\n":       "line 2 is not in UTF-8",
		"call_id,note\na,\"b\nc,d\n":   "line 2",
		strings.Repeat("a,b\n", 1<<19): "over the limit of 1 MiB",
	} {
		if got := read(text); !strings.Contains(got, want) {
			t.Errorf("%.40q: got %s, want %s", text, got, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add("call_id;note\na;\"b\"\"\"\n")
	f.Fuzz(func(t *testing.T, text string) {
		if read(text) == "" {
			t.Error("neither rows nor an error")
		}
	})
}
