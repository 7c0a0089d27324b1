package main

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/baseline"
)

// Keys are listed apart from events, since a wrapper or Logger.With may add them far from the call.
func TestTheLogKeepsWhatWasReleased(t *testing.T) {
	t.Parallel()
	var product []string
	for _, path := range goList(t, append([]string{"-deps", module + "cmd/fencepost"}, publicPaths(t)...)...) {
		if strings.HasPrefix(path, module) {
			product = append(product, path)
		}
	}
	baseline.Check(t, "testdata/logs.txt", logNames(t, product...))
}

func TestLogNamesAreFoundBehindWrappers(t *testing.T) {
	t.Parallel()
	got := logNames(t, "./testdata/logging")
	want := []string{
		"event direct", "event first_choice", "event second_choice", "event through_field", "event through_two_wrappers",
		"key after_attr", "key attr", "key bound", "key pair", "key wrapped",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

// logScan finds the constants that reach log/slog as a message or as a key.
type logScan struct {
	info types.Info
	// messages has the position of the message among each wrapper's parameters, by the wrapper's full name.
	messages map[string]int
	// assigned has the expressions that are stored in each variable.
	assigned map[types.Object][]ast.Expr
	names    []string
}

func logNames(t *testing.T, packages ...string) []string {
	s := logScan{messages: map[string]int{}, assigned: map[types.Object][]ast.Expr{}, info: types.Info{
		Types: map[ast.Expr]types.TypeAndValue{}, Defs: map[*ast.Ident]types.Object{}, Uses: map[*ast.Ident]types.Object{},
	}}
	files := s.load(t, packages)
	for _, file := range files {
		for node := range ast.Preorder(file) {
			if set, ok := node.(*ast.AssignStmt); ok && len(set.Lhs) == len(set.Rhs) {
				for i, target := range set.Lhs {
					s.assigned[s.object(target)] = append(s.assigned[s.object(target)], set.Rhs[i])
				}
			}
		}
	}
	delete(s.assigned, nil)
	// Each pass may find wrappers of the wrappers that the last one found.
	for known := -1; known < len(s.messages); {
		known = len(s.messages)
		for _, file := range files {
			for _, decl := range file.Decls {
				s.declaration(decl)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(s.names)))
}

func (s *logScan) load(t *testing.T, packages []string) (all []*ast.File) {
	fset := token.NewFileSet()
	config := types.Config{Importer: compiled(t, fset, packages)}
	const format = "{{.ImportPath}}\t{{.Dir}}{{range .GoFiles}}\t{{.}}{{end}}"
	for _, line := range goList(t, append([]string{"-f", format}, packages...)...) {
		fields := strings.Split(line, "\t")
		var files []*ast.File
		for _, name := range fields[2:] {
			file, err := parser.ParseFile(fset, filepath.Join(fields[1], name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		if _, err := config.Check(fields[0], fset, files, &s.info); err != nil {
			t.Fatal(err)
		}
		all = append(all, files...)
	}
	return all
}

// object returns what a name or a selector refers to, and otherwise nil.
func (s *logScan) object(e ast.Expr) types.Object {
	switch e := e.(type) {
	case *ast.Ident:
		return s.info.ObjectOf(e)
	case *ast.SelectorExpr:
		return s.info.ObjectOf(e.Sel)
	}
	return nil
}

func (s *logScan) declaration(decl ast.Decl) {
	var within *types.Func
	if fn, ok := decl.(*ast.FuncDecl); ok {
		within, _ = s.info.Defs[fn.Name].(*types.Func)
	}
	for node := range ast.Preorder(decl) {
		if call, ok := node.(*ast.CallExpr); ok {
			s.call(call, within)
		}
	}
}

func (s *logScan) call(call *ast.CallExpr, within *types.Func) {
	signature, ok := s.info.TypeOf(call.Fun).Underlying().(*types.Signature)
	if !ok || len(call.Args) < signature.Params().Len()-1 {
		return
	}
	params := slices.Collect(signature.Params().Variables())
	last := len(params) - 1
	callee, _ := s.object(call.Fun).(*types.Func)
	inSlog := callee != nil && callee.Pkg() != nil && callee.Pkg().Path() == "log/slog"
	named := func(name string) int {
		return slices.IndexFunc(params, func(p *types.Var) bool { return p.Name() == name })
	}

	message := -1
	if callee != nil {
		if at, wraps := s.messages[callee.FullName()]; wraps {
			message = at
		}
	}
	switch {
	case inSlog:
		message = named("msg")
		if key := named("key"); key >= 0 {
			s.record("key", call.Args[key])
		}
	case message < 0 && signature.Variadic() && last > 0 && params[last].Type().String() == "[]log/slog.Attr":
		message = last - 1 // an interface or a function value, which has no body to follow
	}
	if message >= 0 {
		s.record("event", call.Args[message])
		if within != nil {
			for i, param := range slices.Collect(within.Signature().Params().Variables()) {
				if s.object(call.Args[message]) == param {
					s.messages[within.FullName()] = i
				}
			}
		}
	}
	if (inSlog || message >= 0) && signature.Variadic() {
		for i := last; i < len(call.Args); i++ {
			if s.info.TypeOf(call.Args[i]).String() != "log/slog.Attr" {
				s.record("key", call.Args[i])
				i++ // its value
			}
		}
	}
}

// record notes the string that e is, or the strings that are assigned to it.
func (s *logScan) record(kind string, e ast.Expr) {
	for _, e := range append([]ast.Expr{e}, s.assigned[s.object(e)]...) {
		if value := s.info.Types[e].Value; value != nil && value.Kind() == constant.String {
			s.names = append(s.names, kind+" "+constant.StringVal(value))
		}
	}
}
