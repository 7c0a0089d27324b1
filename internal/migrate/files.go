package migrate

import (
	"io/fs"
	"strings"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Files returns the migrations as they read for a schema.
func Files(files fs.FS, schema store.Schema) fs.FS {
	if schema.IsDefault() {
		return files
	}
	return mappedFS{files, schema}
}

type mappedFS struct {
	files  fs.FS
	schema store.Schema
}

func (m mappedFS) Open(name string) (fs.File, error) {
	file, err := m.files.Open(name)
	if err != nil || !strings.HasSuffix(name, ".sql") {
		return file, err
	}
	text, err := fs.ReadFile(m.files, name)
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return mappedFile{file, strings.NewReader(m.schema.SQL(string(text)))}, nil
}

type mappedFile struct {
	fs.File
	text *strings.Reader
}

func (f mappedFile) Read(p []byte) (int, error) { return f.text.Read(p) }

func (f mappedFile) Stat() (fs.FileInfo, error) {
	info, err := f.File.Stat()
	return resized{info, f.text.Size()}, err
}

type resized struct {
	fs.FileInfo
	size int64
}

func (r resized) Size() int64 { return r.size }
