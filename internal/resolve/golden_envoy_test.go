package resolve

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"cel.dev/cel-go/cel"
	"go.yaml.in/yaml/v3"
	expr "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// envoyResources returns all that Envoy can be sent for a proxy, except its leaves, ordered by name.
func envoyResources(t testing.TB, w *world, proxy mesh.Proxy) []*resource.Resource {
	t.Helper()
	var messages []proto.Message
	for _, part := range w.parts(proxy) {
		built, _ := part.Build()
		messages = append(messages, built...)
	}
	for _, assignment := range proxy.Assignments {
		messages = append(messages, translate.Endpoints(Endpoints(w.reader(), assignment), w.profile))
	}
	var resources []*resource.Resource
	for _, message := range messages {
		r, err := resource.New(message)
		if err != nil {
			t.Fatal(err)
		}
		resources = append(resources, r)
	}
	slices.SortStableFunc(resources, func(a, b *resource.Resource) int { return strings.Compare(a.Name, b.Name) })
	return resources
}

// renderEnvoy prints the resources that a selector names. It has the form "TYPE NAME" or "TYPE NAME: FIELD FIELD.FIELD",
// where NAME may hold a *. A field that no resource sets is simply absent, so that a case can show that too.
func renderEnvoy(t *testing.T, resources []*resource.Resource, selector string) []byte {
	t.Helper()
	selector, fields, _ := strings.Cut(selector, ": ")
	typeName, pattern, _ := strings.Cut(selector, " ")
	list := &yaml.Node{Kind: yaml.SequenceNode}
	for _, r := range resources {
		if r.Type.String() != typeName || !MatchGlob(pattern, r.Name) {
			continue
		}
		node := yamlOf(t, r.Message())
		keepFields(node, strings.Fields(fields))
		showCEL(t, node)
		compact(node)
		list.Content = append(list.Content, node)
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	if err := encoder.Encode(list); err != nil {
		t.Fatal(err)
	}
	return text.Bytes()
}

// yamlOf keeps the fields in the order of the .proto file.
func yamlOf(t *testing.T, message proto.Message) *yaml.Node {
	t.Helper()
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		t.Fatal(err)
	}
	var document yaml.Node
	if err := yaml.Unmarshal(encoded, &document); err != nil {
		t.Fatal(err)
	}
	return document.Content[0]
}

// keepFields removes all but the given paths, which pass through lists. With no path it keeps everything.
func keepFields(node *yaml.Node, paths []string) {
	if len(paths) == 0 || slices.Contains(paths, "") {
		return
	}
	if node.Kind == yaml.SequenceNode {
		for _, item := range node.Content {
			keepFields(item, paths)
		}
		return
	}
	var kept []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		var below []string
		for _, path := range paths {
			if first, rest, _ := strings.Cut(path, "."); first == pair[0].Value {
				below = append(below, rest)
			}
		}
		if len(below) > 0 {
			keepFields(pair[1], below)
			kept = append(kept, pair...)
		}
	}
	node.Content = kept
}

// showCEL replaces the syntax tree of each RBAC condition, which takes a hundred lines, by its source text.
func showCEL(t *testing.T, node *yaml.Node) {
	t.Helper()
	for i, child := range node.Content {
		if i == 0 || node.Kind != yaml.MappingNode || node.Content[i-1].Value != "condition" {
			showCEL(t, child)
			continue
		}
		var fields any
		if err := child.Decode(&fields); err != nil {
			t.Fatal(err)
		}
		encoded, _ := json.Marshal(fields) // it was JSON before
		tree := &expr.Expr{}
		if err := protojson.Unmarshal(encoded, tree); err != nil {
			t.Fatal(err)
		}
		source, err := cel.AstToString(cel.ParsedExprToAst(&expr.ParsedExpr{Expr: tree}))
		if err != nil {
			t.Fatal(err)
		}
		*child = yaml.Node{Kind: yaml.ScalarNode, Value: strings.Join(strings.Fields(source), " ")}
	}
}

// compact puts each short value on one line, and shortens type URLs to the message's name. It returns the width that
// the node would have on one line.
func compact(node *yaml.Node) int {
	const widest = 100
	if strings.HasPrefix(node.Value, "type.googleapis.com/") {
		node.Value = node.Value[strings.LastIndex(node.Value, ".")+1:]
	}
	width := len(node.Value) + len(", ")
	for _, child := range node.Content {
		width += compact(child)
	}
	node.Style = 0
	if node.Kind != yaml.ScalarNode && width <= widest {
		node.Style = yaml.FlowStyle
	}
	return width
}
