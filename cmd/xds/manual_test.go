package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/xds/xds/e2e/manual"
)

const checkout = "../../"

// readAll returns the files that some patterns match, by their path in the checkout.
func readAll(t *testing.T, patterns ...string) map[string]string {
	files := map[string]string{}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(checkout + pattern)
		if len(paths) == 0 {
			t.Fatalf("nothing matches %s", pattern)
		}
		for _, path := range paths {
			content, err := os.ReadFile(path)
			check(t, err)
			files[strings.TrimPrefix(path, checkout)] = string(content)
		}
	}
	return files
}

func readPages(t *testing.T) map[string]string { return readAll(t, "*.md", "docs/*.md") }

// checkLink takes a path in the checkout, with any anchor.
func checkLink(t *testing.T, pages map[string]string, from, to string) {
	t.Helper()
	path, anchor, hasAnchor := strings.Cut(to, "#")
	_, err := os.Stat(checkout + path)
	isHeading := func(s manual.Section) bool { return s.Anchor == anchor }
	if err != nil || hasAnchor && !slices.ContainsFunc(manual.Parse(pages[path]), isHeading) {
		t.Errorf("%s links to %s, which does not exist", from, to)
	}
}

func TestEveryLinkAndAnchorLeadsSomewhere(t *testing.T) {
	pages := readPages(t)
	for path, page := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^)]+)\)`).FindAllStringSubmatch(page, -1) {
			switch target := link[1]; {
			case strings.HasPrefix(target, "#"):
				checkLink(t, pages, path, path+target)
			case !strings.HasPrefix(target, "https://"):
				checkLink(t, pages, path, filepath.Join(filepath.Dir(path), target))
			}
		}
		if path != "README.md" && !strings.Contains(pages["README.md"], "("+path+")") {
			t.Errorf("the README does not list %s", path)
		}
	}
	for path, content := range readAll(t, "deploy/*/*", "docker-compose.yml", "internal/*/*.go", "e2e/*/*.go") {
		for _, link := range regexp.MustCompile(`\bdocs/[\w-]+\.md(#[\w-]+)?`).FindAllString(content, -1) {
			checkLink(t, pages, path, link)
		}
	}
}

func TestEachAlertLinksToItsEntryInTheRunbook(t *testing.T) {
	const path = "deploy/prometheus/alerts.yml"
	var file struct {
		Groups []struct {
			Rules []struct {
				Alert       string
				Annotations map[string]string
			}
		}
	}
	check(t, yaml.Unmarshal([]byte(readAll(t, path)[path]), &file))
	var alerts []string
	for _, rule := range file.Groups[0].Rules {
		alerts = append(alerts, "## "+rule.Alert)
		if url := rule.Annotations["runbook_url"]; !strings.HasSuffix(url, "/docs/runbook.md#"+strings.ToLower(rule.Alert)) {
			t.Errorf("%s links to %q", rule.Alert, url)
		}
	}
	entries := regexp.MustCompile(`## Xds\w+`).FindAllString(readPages(t)["docs/runbook.md"], -1)
	if !slices.Equal(entries, alerts) {
		t.Errorf("the runbook has %q, want %q", entries, alerts)
	}
}

func TestTheManualNamesOnlyFlagsAndVariablesThatExist(t *testing.T) {
	root := newRootCommand()
	readers := variableReaders(root)
	// These are Envoy's, other tools', cobra's own, and the typo that the docs show.
	foreign := []string{"help", "disable-hot-restart", "config-yaml", "drain-time-s", "deploy-hook", "XDS_FALBACK", "XDS_UNKNOWN_ITEM_"}
	command := regexp.MustCompile(`\bxds ([a-z]+)((?: [^\n` + "`" + `|#>&]*)?)`)
	flag := regexp.MustCompile(`[ ` + "`" + `]--([a-z][a-z-]*[a-z])\b`)
	for path, page := range readPages(t) {
		for _, use := range command.FindAllStringSubmatch(strings.ReplaceAll(page, "\\\n", ""), -1) {
			cmd, _, err := root.Find(use[1:2])
			for _, name := range flag.FindAllStringSubmatch(use[2], -1) {
				if err == nil && cmd.Flags().Lookup(name[1]) == nil && name[1] != "help" {
					t.Errorf("%s has xds %s --%s, which is no flag of it", path, use[1], name[1])
				}
			}
		}
		for _, name := range regexp.MustCompile("`--([a-z-]+)").FindAllStringSubmatch(page, -1) {
			if readers[envName(name[1])] == nil && !slices.Contains(foreign, name[1]) {
				t.Errorf("%s has --%s, which no command takes", path, name[1])
			}
		}
	}
	for path, content := range readAll(t, "*.md", "docs/*.md", "deploy/*/*", "docker-compose.yml") {
		for _, name := range regexp.MustCompile(`\bXDS_[A-Z_]+\b`).FindAllString(content, -1) {
			if readers[name] == nil && !slices.Contains(foreign, name) {
				t.Errorf("%s has %s, which no command reads", path, name)
			}
		}
	}
}

func TestATestFollowsEverySectionThatHasCommands(t *testing.T) {
	// These start the tests or the benchmarks, or what another test runs with stand-ins.
	notFollowed := []string{"README.md", "CONTRIBUTING.md", "docs/performance.md", "docs/demo.md"}
	var tests string
	for _, source := range readAll(t, "e2e/*_test.go") {
		tests += source
	}
	for path, page := range readPages(t) {
		for _, section := range manual.Parse(page) {
			name := filepath.Base(path) + "#" + section.Anchor
			hasCommands := slices.ContainsFunc(section.Blocks, manual.Block.HasCommands)
			if hasCommands && !slices.Contains(notFollowed, path) && !strings.Contains(tests, `"`+name+`"`) {
				t.Errorf("no test in e2e follows %s", name)
			}
		}
	}
}
