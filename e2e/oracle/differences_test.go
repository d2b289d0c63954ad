package oracle

import (
	"flag"
	"os"
	"regexp"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the list in docs/compatibility.md")

func TestTheDocsShowTheList(t *testing.T) {
	const path = "../../docs/compatibility.md"
	page, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	list := regexp.MustCompile(`(?s)<!-- differences -->\n.*<!-- end -->\n`)
	want := "<!-- differences -->\n" + Markdown() + "<!-- end -->\n"
	if *update {
		if err := os.WriteFile(path, list.ReplaceAllLiteral(page, []byte(want)), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if string(list.Find(page)) != want {
		t.Errorf("%s does not show this list, which go test ./e2e/oracle -update writes:\n%s", path, want)
	}
}

func TestAnUnlistedDifferenceIsReported(t *testing.T) {
	withTimeout := func(timeout string) Config {
		cluster := object{"name": "db", "connect_timeout": timeout}
		return Config{object{"clusters": object{"db": cluster}, "endpoints": object{}, "listeners": object{}}}
	}
	if lines := Compare("web", withTimeout("5s"), withTimeout("5s"), new(Seen)); len(lines) != 0 {
		t.Errorf("equal configs give %q", lines)
	}
	if lines := Compare("web", withTimeout("5s"), withTimeout("6s"), new(Seen)); len(lines) != 1 {
		t.Errorf("another timeout gives %q", lines)
	}

	consul := ParseStats("# TYPE\nenvoy_rbac_denied{} 1\nenvoy_gone{} 0\n")
	ours := ParseStats("envoy_rbac_denied{} 2\nenvoy_new{} 0\nenvoy_sds_x{} 0\n")
	if lines := CompareStats(consul, ours, new(Seen)); len(lines) != 3 {
		t.Errorf("a count, a lacking and an added series give %q", lines)
	}
}
