package main

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/baseline"
)

const module = "github.com/fencepost-go/fencepost/"

func TestTheAPIKeepsWhatWasReleased(t *testing.T) {
	t.Parallel()
	paths := publicPaths(t)
	packages := compiled(t, token.NewFileSet(), paths)
	var lines []string
	for _, path := range paths {
		pkg, err := packages.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, feature := range features(pkg) {
			lines = append(lines, pkg.Name()+": "+feature)
		}
	}
	baseline.Check(t, "testdata/api.txt", lines)
}

func goList(t *testing.T, args ...string) []string {
	out, err := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatalf("go list %q: %v", args, err)
	}
	return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' || r == '\r' })
}

// publicPaths names the packages that a user can import.
func publicPaths(t *testing.T) []string {
	return slices.DeleteFunc(goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, module+"..."), func(path string) bool {
		return strings.Contains(path, "/internal/") || strings.HasPrefix(path, module+"examples/") || strings.HasPrefix(path, module+"test/")
	})
}

// compiled imports packages, and those that they depend on, from the compiler's export data.
func compiled(t *testing.T, fset *token.FileSet, packages []string) types.Importer {
	files := map[string]string{}
	for _, line := range goList(t, append([]string{"-deps", "-export", "-f", "{{.ImportPath}}\t{{.Export}}"}, packages...)...) {
		path, file, _ := strings.Cut(line, "\t")
		files[path] = file
	}
	return importer.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(files[path]) })
}

// lister describes a package's exported names, leaving out what cannot break a caller.
type lister struct {
	pkg   *types.Package
	lines []string
}

func features(pkg *types.Package) []string {
	l := lister{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		if !token.IsExported(name) {
			continue
		}
		switch obj := pkg.Scope().Lookup(name).(type) {
		case *types.Const:
			l.addf("const %s %s = %s", name, l.text(obj.Type()), obj.Val().ExactString())
		case *types.Var:
			l.addf("var %s %s", name, l.text(obj.Type()))
		case *types.Func:
			l.addf("func %s%s%s", name, l.typeParams(obj.Signature().TypeParams()), l.signature(obj.Signature()))
		case *types.TypeName:
			l.declared(name, obj.Type())
		}
	}
	return l.lines
}

func (l *lister) addf(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *lister) declared(name string, t types.Type) {
	named, ok := t.(*types.Named)
	if !ok {
		l.addf("type %s = %s", name, l.text(types.Unalias(t)))
		return
	}
	head := name + l.typeParams(named.TypeParams())
	switch under := t.Underlying().(type) {
	case *types.Interface:
		// On one line, since a new method breaks every implementation.
		var methods []string
		for m := range under.Methods() {
			if m.Exported() {
				methods = append(methods, m.Name()+l.signature(m.Signature()))
			} else {
				methods = append(methods, "unexported")
			}
		}
		l.addf("type %s interface { %s }", head, strings.Join(methods, "; "))
	case *types.Struct:
		l.addf("type %s struct", head)
		for i, field := range slices.Collect(under.Fields()) {
			if field.Exported() {
				l.addf("%s", strings.TrimSpace(fmt.Sprintf("field %s.%s %s %s", name, field.Name(), l.text(field.Type()), under.Tag(i))))
			}
		}
		if types.Comparable(t) && slices.ContainsFunc(slices.Collect(under.Fields()), (*types.Var).Exported) {
			l.addf("type %s is comparable", name)
		}
	default:
		l.addf("type %s %s", head, l.text(under))
	}
	for m := range named.Methods() {
		if m.Exported() {
			l.addf("method (%s) %s%s", l.text(m.Signature().Recv().Type()), m.Name(), l.signature(m.Signature()))
		}
	}
}

func (l *lister) text(t types.Type) string {
	if s, ok := t.(*types.Signature); ok {
		return "func" + l.signature(s)
	}
	return types.TypeString(t, func(other *types.Package) string {
		if other == l.pkg {
			return ""
		}
		return strings.TrimPrefix(other.Path(), module)
	})
}

// signature leaves out the names of parameters.
func (l *lister) signature(s *types.Signature) string {
	list := func(tuple *types.Tuple) (texts []string) {
		for v := range tuple.Variables() {
			texts = append(texts, l.text(v.Type()))
		}
		return texts
	}
	params := list(s.Params())
	if last := len(params) - 1; s.Variadic() {
		params[last] = "..." + strings.TrimPrefix(params[last], "[]")
	}
	return strings.TrimSuffix(fmt.Sprintf("(%s) (%s)", strings.Join(params, ", "), strings.Join(list(s.Results()), ", ")), " ()")
}

func (l *lister) typeParams(params *types.TypeParamList) string {
	var texts []string
	for p := range params.TypeParams() {
		texts = append(texts, p.Obj().Name()+" "+l.text(p.Constraint()))
	}
	if texts == nil {
		return ""
	}
	return "[" + strings.Join(texts, ", ") + "]"
}
