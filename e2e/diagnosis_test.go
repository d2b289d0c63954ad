package e2e

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// outcome is what a command printed, and how it ended.
type outcome struct {
	stdout, stderr string
	code           int
}

func command(t *testing.T, args ...string) outcome {
	t.Helper()
	return outcomeOf(t, h.Command(binary, args...))
}

func outcomeOf(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		h.Check(t, err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// ask runs a command that asks the mesh's xds.
func ask(t *testing.T, m *h.Mesh, args ...string) outcome {
	t.Helper()
	return command(t, append(args, "--admin", m.XDS.Admin, "--token", m.Token)...)
}

// is returns an error unless the command had the exit code, and printed each text with any amount of space.
func (o outcome) is(code int, texts ...string) error {
	printed := strings.Join(strings.Fields(o.stdout+o.stderr), " ")
	if o.code != code || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(printed, text) }) {
		return fmt.Errorf("want exit code %d and %q, got %d and:\n%s%s", code, texts, o.code, o.stdout, o.stderr)
	}
	return nil
}

// awaitAnswer repeats a command until it is as wanted.
func awaitAnswer(t *testing.T, m *h.Mesh, words string, code int, texts ...string) (o outcome) {
	t.Helper()
	h.Eventually(t, "xds "+words, func() error {
		o = ask(t, m, strings.Fields(words)...)
		return o.is(code, texts...)
	})
	return o
}

type step struct{ Name, Result, Text, Fix string }

type explanation struct {
	Result string
	Steps  []step
}

// explained asks the admin port, which is quicker than starting a command.
func explained(t *testing.T, m *h.Mesh, source, destination string, r h.Request) (e explanation) {
	t.Helper()
	query := url.Values{"source": {source}, "destination": {destination}, "path": {r.Path}, "method": {r.Method}, "header": r.Headers}
	reply := h.Get(m.XDS.Admin, "/v1/explain?"+query.Encode(), "X-Consul-Token: "+m.Token)
	h.Check(t, reply.Is(200))
	h.Check(t, json.Unmarshal([]byte(reply.Body), &e))
	return e
}
