package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/migrations"
)

// migrateExport writes the files that dir lacks, so it can be run again after an
// upgrade. It writes nothing if dir holds a file that it would have to replace,
// or a migration that is not Fencepost's.
func (a *app) migrateExport(dir string) error {
	schema, err := a.chosenSchema()
	if err != nil {
		return err
	}
	names, err := fs.Glob(migrations.FS, "*.sql")
	if err != nil {
		return err
	}
	if err := refuseOtherMigrations(dir, names); err != nil {
		return err
	}
	missing := map[string][]byte{}
	written := []string{}
	for _, name := range names {
		want, err := fs.ReadFile(migrate.Files(migrations.FS, schema), name)
		if err != nil {
			return err
		}
		path := filepath.Join(dir, name)
		switch have, err := os.ReadFile(path); {
		case errors.Is(err, fs.ErrNotExist):
			missing[path], written = want, append(written, path)
		case err != nil:
			return err
		case !bytes.Equal(withLF(have), withLF(want)):
			return fmt.Errorf("%s differs from this release's file for the schema %s, so nothing was written; remove it or name another directory", path, schema.Name())
		}
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for path, content := range missing {
		if err := os.WriteFile(path, content, 0o644); err != nil {
			return err
		}
	}
	return show(a, map[string][]string{"written": written}, func(p *page) {
		p.line("Wrote %s; %d were there already. Apply them with:", count(len(written), "file"), len(names)-len(written))
		p.line(`  goose -dir %s -table %s postgres "$DATABASE_URL" up`, shellWord(dir), migrate.TableOf(schema))
	})
}

// refuseOtherMigrations keeps Fencepost's files apart from the application's,
// which goose would run again and record in Fencepost's history.
func refuseOtherMigrations(dir string, ours []string) error {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if _, err := goose.NumericComponent(entry.Name()); err == nil && !slices.Contains(ours, entry.Name()) {
			return fmt.Errorf("%s is not one of this release's migrations, but goose would run it as one, so nothing was written; "+
				"name a directory for Fencepost's files alone", filepath.Join(dir, entry.Name()))
		}
	}
	return nil
}

// withLF undoes what a Git checkout on Windows does to a file.
func withLF(data []byte) []byte { return bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n")) }
