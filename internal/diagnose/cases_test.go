package diagnose_test

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/diagnose"
)

var update = flag.Bool("update", false, "rewrite the answers in testdata")

// section is a part of a file in testdata: a line "-- title --" and the text below it.
type section struct{ title, text string }

// TestCases runs the files in testdata. A section "given: NAME" starts a case, and holds a given in YAML. The title of
// each further section is a question about that case, and its text is the answer:
//
//	explain SOURCE DESTINATION [METHOD PATH] [| HEADER]...
//	status
//	detail ID [NODE]
//	listeners ID     only the listeners and upstreams of the detail
//	problems ID      only its Problems, to show what explain had to choose from
//	map
//	service NAME
//	plan HCL [| HCL]...      or in place of HCL: delete KIND/NAME
//	doctor
func TestCases(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.txtar")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no files in testdata: %v", err)
	}
	for _, path := range paths {
		t.Run(strings.TrimSuffix(filepath.Base(path), ".txtar"), func(t *testing.T) {
			t.Parallel()
			preface, cases := readCases(t, path)
			for _, sections := range cases {
				t.Run(strings.TrimPrefix(sections[0].title, "given: "), func(t *testing.T) { runCase(t, sections) })
			}
			if *update {
				writeCases(t, path, preface, cases)
			}
		})
	}
}

var titleLine = regexp.MustCompile(`(?m)^-- (.+) --\n`)

func readCases(t *testing.T, path string) (preface string, cases [][]section) {
	data, err := os.ReadFile(path)
	check(t, err)
	texts := titleLine.Split(string(data), -1)
	for i, match := range titleLine.FindAllStringSubmatch(string(data), -1) {
		if strings.HasPrefix(match[1], "given: ") {
			cases = append(cases, nil)
		}
		last := len(cases) - 1
		cases[last] = append(cases[last], section{match[1], strings.TrimRight(texts[i+1], "\n") + "\n"})
	}
	return strings.TrimSpace(texts[0]) + "\n", cases
}

func writeCases(t *testing.T, path, preface string, cases [][]section) {
	text := []byte(preface)
	for _, sections := range cases {
		text = append(text, '\n')
		for _, s := range sections {
			text = fmt.Appendf(text, "-- %s --\n%s", s.title, s.text)
		}
	}
	check(t, os.WriteFile(path, text, 0o600))
}

// These differ from run to run.
var (
	ephemeralPort = regexp.MustCompile(`127\.0\.0\.1:[3-6]\d{4}\b`)
	timestamp     = regexp.MustCompile(`"?\d{4}-\d\d-\d\dT[\d:.Z+-]+"?`)
)

func runCase(t *testing.T, sections []section) {
	if len(sections) == 1 {
		t.Fatal("the case asks nothing")
	}
	w := newWorld(t, sections[0].text)
	for i := 1; i < len(sections); i++ {
		got, err := w.answer(sections[i].title)
		if mistake, ok := errors.AsType[*diagnose.QuestionError](err); ok {
			got, err = "mistake: "+mistake.Error()+"\n", nil
		}
		check(t, err)
		got = ephemeralPort.ReplaceAllString(got, "127.0.0.1:PORT")
		got = timestamp.ReplaceAllString(got, "TIME")
		if *update {
			sections[i].text = got
		} else if diff := cmp.Diff(sections[i].text, got); diff != "" {
			t.Errorf("%s (-want +got), which -update accepts:\n%s", sections[i].title, diff)
		}
	}
	w.checkMapAgainstExplain()
}

// checkMapAgainstExplain demands that no call is plainly allowed on the map and fails in explain, or the reverse.
func (w *world) checkMapAgainstExplain() {
	if w.given.Unsynced {
		return
	}
	for _, call := range w.Map(w.ctx).Calls {
		explained, err := w.Explain(w.ctx, diagnose.Call{Source: call.Source, Destination: call.Destination})
		isPlain := call.State == "allowed" && !call.Conditional && !call.Unseen
		if isPlain && (err != nil || explained.Result == diagnose.Broken) ||
			call.State != "allowed" && err == nil && explained.Result == diagnose.OK {
			w.t.Errorf("the map has %+v, and explain says: %v\n%s", call, err, renderSteps(explained.Steps))
		}
	}
}

func (w *world) answer(question string) (string, error) {
	parts := strings.Split(question, " | ")
	// The words that a question leaves out are empty.
	words := make([]string, 5)
	copy(words, strings.Fields(parts[0]))
	switch words[0] {
	case "explain":
		explanation, err := w.Explain(w.ctx, diagnose.Call{
			Source:      words[1],
			Destination: words[2],
			Method:      words[3],
			Path:        words[4],
			Headers:     parts[1:],
		})
		return renderSteps(explanation.Steps) + renderResult(explanation.Result), err
	case "status":
		status := w.Status(w.ctx).Brief()
		return w.renderYAML(status) + renderResult(status.Result()), nil
	case "detail", "listeners", "problems":
		detail, err := w.Detail(w.ctx, diagnose.ProxyQuestion{ID: words[1], Node: words[2]})
		if err != nil {
			return "", err
		}
		return w.renderDetail(words[0], detail.Brief()), nil
	case "map":
		m := w.Map(w.ctx)
		return w.renderLines(m.Brief().Services) + w.renderLines(m.Calls), nil
	case "service":
		service, err := w.Service(w.ctx, words[1])
		service.Proxies = nil
		return w.renderYAML(service), err
	case "plan":
		parts[0] = strings.TrimPrefix(parts[0], "plan ")
		return w.renderPlan(parts)
	case "doctor":
		doctor := newDoctor(w.t, w.consul)
		doctor.CheckMesh(w.ctx, startFallback(w.t, w.given))
		report := doctor.Report()
		ending := report.Verdict + "\nNext: " + report.Next + "\n"
		return renderSteps(report.Steps) + w.renderProblems(report.Problems) + renderResult(report.Result) + ending, nil
	}
	return "", fmt.Errorf("%q is no question", question)
}

func renderResult(result diagnose.Result) string { return fmt.Sprintf("=> %s\n", result) }

func renderSteps(steps diagnose.Steps) (text string) {
	for _, step := range steps {
		text += fmt.Sprintf("%s %s: %s\n", step.Result, step.Name, step.Text)
		if step.Fix != "" {
			text += fmt.Sprintf("  fix: %s\n", step.Fix)
		}
	}
	return text
}

func (w *world) renderDetail(part string, detail diagnose.Detail) string {
	switch part {
	case "listeners":
		return w.renderLines(detail.Listeners) + w.renderLines(detail.Upstreams)
	case "problems":
		return w.renderProblems(detail.Problems)
	}
	return w.renderYAML(detail) + renderResult(detail.Result())
}

func (w *world) renderYAML(value any) string {
	text, err := yaml.Marshal(value)
	check(w.t, err)
	return string(text)
}

// renderLines gives each item of a list a line of JSON.
func (w *world) renderLines(list any) (text string) {
	var items []json.RawMessage
	check(w.t, json.Unmarshal([]byte(asJSON(w.t, list)), &items))
	for _, item := range items {
		text += string(item) + "\n"
	}
	return text
}

// renderProblems reads them from their JSON, as users do.
func (w *world) renderProblems(list any) (text string) {
	var problems []struct{ Code, Subject string }
	check(w.t, json.Unmarshal([]byte(asJSON(w.t, list)), &problems))
	for _, p := range problems {
		text += fmt.Sprintf("%s: %s\n", p.Code, p.Subject)
	}
	return text
}
