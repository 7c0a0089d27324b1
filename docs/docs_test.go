// Package docs_test keeps the manual true to the code.
package docs_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	goBlock  = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	link     = regexp.MustCompile(`\]\(([^)#:]*)(?:#([^)]*))?\)`)
	heading  = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInID  = regexp.MustCompile(`[^\w -]`)
	testName = regexp.MustCompile("`(Test[A-Z]\\w+)`")
)

// files returns the text of the repository's files with the given extension, by path.
func files(t *testing.T, ext string) map[string]string {
	t.Helper()
	root, found := os.DirFS(".."), map[string]string{}
	err := fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && name != "." && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ext {
			return err
		}
		text, err := fs.ReadFile(root, name)
		found[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	})
	if err != nil || len(found) == 0 {
		t.Fatalf("found %d %s files: %v", len(found), ext, err)
	}
	return found
}

// squeeze drops blank lines and differences in spacing.
func squeeze(code string) string {
	var lines []string
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return "\n" + strings.Join(lines, "\n") + "\n"
}

// quotes reports whether block is an excerpt of source. A line "// ..." skips ahead.
func quotes(source, block string) bool {
	for part := range strings.SplitSeq(squeeze(block), "\n// ...\n") {
		var found bool
		if _, source, found = strings.Cut(source, "\n"+strings.Trim(part, "\n")+"\n"); !found && strings.TrimSpace(part) != "" {
			return false
		}
		source = "\n" + source
	}
	return true
}

func TestGoBlocksAreExcerptsOfCompiledCode(t *testing.T) {
	var sources []string
	for _, text := range files(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	blocks := 0
	for page, text := range files(t, ".md") {
	next:
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			blocks++
			for _, source := range sources {
				if quotes(source, block[1]) {
					continue next
				}
			}
			t.Errorf("%s shows code that is in no Go file:\n%s", page, block[1])
		}
	}
	if blocks == 0 {
		t.Error("no page has a Go block")
	}
}

// hasAnchor reports whether GitHub gives one of the page's headings this id.
func hasAnchor(page, id string) bool {
	return slices.ContainsFunc(heading.FindAllStringSubmatch(page, -1), func(h []string) bool {
		return strings.ReplaceAll(notInID.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == id
	})
}

func TestLinksLeadToFilesAndHeadings(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(page), match[1])
			}
			if _, err := os.Stat(path.Join("..", target)); err != nil {
				t.Errorf("%s links to %s: %v", page, target, err)
			} else if anchor != "" && !hasAnchor(pages[target], anchor) {
				t.Errorf("%s links to %s#%s, which is no heading", page, target, anchor)
			}
		}
	}
}

func TestNamedTestsExist(t *testing.T) {
	var code strings.Builder
	for _, text := range files(t, ".go") {
		code.WriteString(text)
	}
	for page, text := range files(t, ".md") {
		for _, name := range testName.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), "func "+name[1]+"(") {
				t.Errorf("%s names %s, which does not exist", page, name[1])
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	pages := files(t, ".md")
	for page := range pages {
		if path.Dir(page) == "docs" && !strings.Contains(pages["README.md"], "("+page+")") {
			t.Errorf("README.md does not link to %s", page)
		}
	}
}
