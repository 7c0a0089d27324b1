package store_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
)

const root = "../.."

var sqlComment = regexp.MustCompile(`(?m)(^|\s)--.*$`)

// ownSQL returns every query and migration by file name, without comments.
func ownSQL(t *testing.T) map[string]string {
	t.Helper()
	texts := map[string]string{}
	for _, dir := range []string{"db", "migrations", "internal/migrate"} {
		files, err := filepath.Glob(filepath.Join(root, dir, "*.sql"))
		if err != nil || len(files) == 0 {
			t.Fatalf("no SQL in %s: %v", dir, err)
		}
		for _, file := range files {
			text, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			texts[file] = sqlComment.ReplaceAllString(string(text), "")
		}
	}
	return texts
}

func TestTheDefaultSchemaKeepsEveryText(t *testing.T) {
	for file, text := range ownSQL(t) {
		if store.SchemaNamed("Fencepost").SQL(text) != text {
			t.Errorf("%s was changed", file)
		}
	}
}

func TestNoStatementOrMigrationEscapesItsSchema(t *testing.T) {
	// What may still say "fencepost": names made for the schema, messages, stored data, and the application's setting.
	allowed := regexp.MustCompile(`fencepost[./]zz\b|'fencepost: [^']*'|'fencepost\.(job:|dead_job_|notify'|discard_data')`)
	unnamedLock := regexp.MustCompile(`advisory\w*\((hashtext\w*\('fencepost/zz:)?`)
	shared := regexp.MustCompile(`(?i)CREATE\s+(EVENT TRIGGER|ROLE|PUBLICATION|EXTENSION)|\bpublic\.`)
	for file, text := range ownSQL(t) {
		for line := range strings.Lines(store.SchemaNamed("zz").SQL(text)) {
			escapes := strings.Contains(strings.ToLower(allowed.ReplaceAllString(line, "")), "fencepost") || shared.MatchString(line)
			for _, lock := range unnamedLock.FindAllStringSubmatch(line, -1) {
				escapes = escapes || lock[1] == ""
			}
			if escapes {
				t.Errorf("%s: every schema would share this; see Schema.replacer:\n%s", file, line)
			}
		}
	}
}

func TestSchemaMappingLeavesDataAlone(t *testing.T) {
	texts := ownSQL(t)
	objects := map[string]bool{"jobs_id_seq": true, "": true} // "" is a prefix, to which a name is appended
	for _, text := range texts {
		for _, m := range regexp.MustCompile(`CREATE [A-Z ]+ fencepost\.(\w+)`).FindAllStringSubmatch(text, -1) {
			objects[m[1]] = true
		}
	}
	for file, text := range texts {
		for _, m := range regexp.MustCompile(`'"zz"\.(\w*)`).FindAllStringSubmatch(store.SchemaNamed("zz").SQL(text), -1) {
			if !objects[m[1]] {
				t.Errorf("%s: 'fencepost.%s names no object, but is mapped like one; if it is data, list it in unmapped", file, m[1])
			}
		}
	}
}

func TestOnlyTheStoreMakesQueriesWithoutASchema(t *testing.T) {
	unmapped := regexp.MustCompile(`store\.New\(|store\.Queries\{|\bq\.WithTx\(`)
	read := 0
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		text, err := os.ReadFile(path)
		if read++; strings.Contains(string(text), "fencepost/internal/store") && unmapped.Match(text) {
			t.Errorf("%s: %s ignores the connection's schema; use store.On", path, unmapped.Find(text))
		}
		return err
	})
	if err != nil || read < 100 {
		t.Fatalf("read %d files: %v", read, err)
	}
}
