package resolve

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/xds/xds/internal/mesh"
)

func TestTheConfigPageListsEveryKey(t *testing.T) {
	page, err := os.ReadFile("../../docs/config.md")
	if err != nil {
		t.Fatal(err)
	}
	s := newSettings(new(mesh.Problems))
	readProxyConfig(s)
	keys := slices.Concat(s.asked, literalKeys(t, func(path string) bool { return !readsArguments(path) && !readsMetadata(path) }))
	if !slices.Contains(keys, "max_pending_requests") {
		t.Fatal("the keys of nested blocks were not found")
	}
	for _, key := range keys {
		if !strings.Contains(string(page), "`"+key+"`") {
			t.Errorf("the page lacks `%s`", key)
		}
	}
	for _, key := range regexp.MustCompile(`\bxds_\w+`).FindAllString(string(page), -1) {
		if !slices.Contains(keys, key) {
			t.Errorf("the page has %s, which nothing reads", key)
		}
	}
}

func TestTheOwnEnvoysPagesListEveryKeyOfItsMetadata(t *testing.T) {
	var pages []byte
	for _, name := range []string{"own-envoy.md", "load-balancer.md"} {
		page, err := os.ReadFile("../../docs/" + name)
		if err != nil {
			t.Fatal(err)
		}
		pages = append(pages, page...)
	}
	keys := literalKeys(t, func(path string) bool { return readsMetadata(path) || strings.HasPrefix(path, "settings") })
	if !slices.Contains(keys, "healthy_threshold") {
		t.Fatal("the keys of nested blocks were not found")
	}
	for _, key := range keys {
		if !strings.Contains(string(pages), "`"+key) && !slices.Contains([]string{"protocol", "tcp", "http", "http2", "name"}, key) {
			t.Errorf("the pages lack `%s`", key)
		}
	}
}

// readsMetadata reports a file that reads node.metadata.xds.
func readsMetadata(path string) bool { return strings.HasPrefix(path, "own_") }

// literalKeys returns the words that the source passes to methods of settings. Running the code would show only the
// keys of the blocks that an input happens to have.
func literalKeys(t *testing.T, wanted func(path string) bool) (keys []string) {
	t.Helper()
	paths, _ := filepath.Glob("*.go") // the pattern is valid
	methods, words := map[string]bool{}, map[string][]string{}
	word := regexp.MustCompile(`^"([a-z0-9_]+)"$`)
	for _, path := range slices.DeleteFunc(paths, func(p string) bool { return strings.HasSuffix(p, "_test.go") || !wanted(p) }) {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			switch n := node.(type) {
			case *ast.FuncDecl:
				if n.Recv != nil && lastName(n.Recv.List[0].Type) == "settings" {
					methods[n.Name.Name] = true
				}
			case *ast.CallExpr:
				for _, arg := range n.Args {
					if literal, ok := arg.(*ast.BasicLit); ok && word.MatchString(literal.Value) {
						words[lastName(n.Fun)] = append(words[lastName(n.Fun)], strings.Trim(literal.Value, `"`))
					}
				}
			}
		}
	}
	for method := range methods {
		keys = append(keys, words[method]...)
	}
	return keys
}

// readsArguments reports a file that reads the arguments of Consul's extensions, which are no config keys.
func readsArguments(path string) bool { return strings.HasPrefix(path, "extension") }

func lastName(expr ast.Expr) (name string) {
	for node := range ast.Preorder(expr) {
		if ident, ok := node.(*ast.Ident); ok {
			name = ident.Name
		}
	}
	return name
}
