package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/fencepost-go/fencepost/internal/testkit/schema"
)

// span is a part of a file. The file's name is relative to the module's root.
type span struct {
	file   string
	offset int
	text   string
}

// definition is a named piece of code.
type definition struct {
	kind, name string
	span
}

// place is a definition, found by its name in whichever file holds it.
type place struct {
	kind, name string
	among      func(module fs.FS) ([]definition, error)
	words      func(code string) []word
}

// function, trigger, table and index are the latest definitions in the migrations.
func function(name string) place { return place{"function", name, schemaObjects, sqlWords} }
func trigger(name string) place  { return place{"trigger", name, schemaObjects, sqlWords} }
func table(name string) place    { return place{"table", name, schemaObjects, sqlWords} }
func index(name string) place    { return place{"index", name, schemaObjects, sqlWords} }

// query is a query as sqlc generated it, so its parameters are $1, $2 and so on.
func query(name string) place { return place{"query", name, queries, sqlWords} }

// goFunc is a function, such as "Open", or a method, such as "Lease.Check", of the package in dir.
func goFunc(dir, name string) place {
	return place{"func", name, func(module fs.FS) ([]definition, error) { return goFuncs(module, dir) }, goWords}
}

func (p place) locate(module fs.FS) (span, error) {
	all, err := p.among(module)
	if err != nil {
		return span{}, err
	}
	var found []span
	for _, d := range all {
		if d.kind == p.kind && d.name == p.name {
			found = append(found, d.span)
		}
	}
	if len(found) != 1 {
		return span{}, fmt.Errorf("%s %s has %d definitions, not one", p.kind, p.name, len(found))
	}
	return found[0], nil
}

func schemaObjects(module fs.FS) (all []definition, err error) {
	migrations, err := fs.Sub(module, "migrations")
	if err != nil {
		return nil, err
	}
	statements, err := schema.Current(migrations)
	for _, s := range statements {
		all = append(all, definition{s.Kind, s.Name, span{"migrations/" + s.File, s.Offset, s.SQL}})
	}
	return all, err
}

var generatedQuery = regexp.MustCompile("`(-- name: (\\w+) :[^`]*)`")

func queries(module fs.FS) (all []definition, err error) {
	err = fs.WalkDir(module, "internal", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".sql.go") && path.Base(file) != "batch.go" {
			return err
		}
		source, err := fs.ReadFile(module, file)
		for _, at := range generatedQuery.FindAllSubmatchIndex(source, -1) {
			all = append(all, definition{"query", string(source[at[4]:at[5]]), span{file, at[2], string(source[at[2]:at[3]])}})
		}
		return err
	})
	return all, err
}

func goFuncs(module fs.FS, dir string) (all []definition, err error) {
	files, err := fs.Glob(module, path.Join(dir, "*.go"))
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		if strings.HasSuffix(file, "_test.go") {
			continue
		}
		source, err := fs.ReadFile(module, file)
		if err != nil {
			return nil, err
		}
		positions := token.NewFileSet()
		parsed, err := parser.ParseFile(positions, file, source, parser.SkipObjectResolution)
		if err != nil {
			return nil, err
		}
		for _, decl := range parsed.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok {
				from, to := positions.Position(f.Pos()).Offset, positions.Position(f.End()).Offset
				all = append(all, definition{"func", funcName(f), span{file, from, string(source[from:to])}})
			}
		}
	}
	return all, nil
}

// funcName puts a method's type before its name, without a star or type parameters.
func funcName(f *ast.FuncDecl) string {
	if f.Recv != nil {
		for node := range ast.Preorder(f.Recv.List[0].Type) {
			if receiver, ok := node.(*ast.Ident); ok {
				return receiver.Name + "." + f.Name.Name
			}
		}
	}
	return f.Name.Name
}
