package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/e2e/manual"
)

// terminal is the shell of a reader of the manual. Its folder and exported variables last from one command to the next.
type terminal struct {
	t    *testing.T
	host h.Host
	dir  string
	// enter is put before bash, to run it on a machine.
	enter []string
	// state holds the variables, and the output of each command.
	state string
}

// logged matches the log of Envoy or xds.
var logged = regexp.MustCompile(`\[info\]|level=INFO`)

// newTerminal finds the built binary as xds. What it leaves in the background ends with the test's namespace.
func newTerminal(t *testing.T, host h.Host, variables ...string) *terminal {
	term := &terminal{t: t, host: host, dir: t.TempDir(), state: t.TempDir()}
	h.Check(t, os.WriteFile(term.state+"/variables", nil, 0o600))
	term.export(append(variables, "PATH="+filepath.Dir(binary)+":"+os.Getenv("PATH"))...)
	t.Cleanup(func() {
		logs, _ := filepath.Glob(term.state + "/output*")
		for _, path := range logs {
			if output := readFile(t, path); t.Failed() && logged.MatchString(output) {
				t.Logf("in the background: %s", output[max(len(output)-600, 0):])
			}
		}
	})
	return term
}

func (term *terminal) export(variables ...string) {
	for _, variable := range variables {
		term.run("export '" + variable + "'")
	}
}

// try stops at the first command that fails.
func (term *terminal) try(script string) (string, error) {
	// A pipe would stay open for as long as a program in the background runs.
	output, err := os.CreateTemp(term.state, "output")
	h.Check(term.t, err)
	defer output.Close()
	script = fmt.Sprintf("cd %q && . %q\n%s\nexport -p >%[2]q", term.dir, term.state+"/variables", script)
	words := append(append([]string{}, term.enter...), "bash", "-e", "-o", "pipefail", "-c", script)
	cmd := h.Command(words[0], words[1:]...)
	cmd.Stdout, cmd.Stderr = output, output
	term.host.Do(func() { err = cmd.Run() })
	return readFile(term.t, output.Name()), err
}

func (term *terminal) run(script string) string {
	term.t.Helper()
	output, err := term.try(script)
	if err != nil {
		term.t.Fatalf("%s\n%v\n%s", script, err, output)
	}
	return output
}

// await repeats a command until it prints some lines, as manual.Exchange matches them.
func (term *terminal) await(command string, lines ...string) {
	term.t.Helper()
	h.Eventually(term.t, command, func() error {
		output, _ := term.try(command)
		if line := (manual.Exchange{Lines: lines}).Missing(output); line != "" {
			return fmt.Errorf("it does not print %q:\n%s", line, output)
		}
		return nil
	})
}

func (term *terminal) save(name, content string) {
	h.Check(term.t, os.WriteFile(filepath.Join(term.dir, name), []byte(content), 0o644))
}

// follow does what some sections of the manual say, each given as PAGE#ANCHOR.
func (term *terminal) follow(sections ...string) {
	term.t.Helper()
	for _, name := range sections {
		for _, block := range blocksOf(term.t, name) {
			switch {
			case block.Language == "sh":
				term.run(block.Text)
			case block.Language == "console":
				for _, exchange := range block.Exchanges() {
					term.await(exchange.Command, exchange.Lines...)
				}
			case block.File() != "":
				term.save(block.File(), block.Text)
			}
		}
	}
}

func blocksOf(t *testing.T, name string) []manual.Block {
	t.Helper()
	page, anchor, _ := strings.Cut(name, "#")
	for _, section := range manual.Parse(readFile(t, "../docs/"+page)) {
		if section.Anchor == anchor && len(section.Blocks) > 0 {
			return section.Blocks
		}
	}
	t.Fatalf("%s has no blocks", name)
	return nil
}

// documented returns the block of a page that its first line names.
func documented(t *testing.T, page, file string) string {
	t.Helper()
	for _, section := range manual.Parse(readFile(t, "../docs/"+page)) {
		for _, block := range section.Blocks {
			if block.File() == file {
				return strings.TrimPrefix(block.Text, "# "+file+"\n")
			}
		}
	}
	t.Fatalf("%s has no %s", page, file)
	return ""
}
