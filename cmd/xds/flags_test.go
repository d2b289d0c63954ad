package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestVariablesFillInWhatTheCommandLineLeavesOut(t *testing.T) {
	flags := newServeCommand().Flags()
	variables := map[string]string{
		"XDS_ADMIN":       "127.0.0.1:2",
		"XDS_INSECURE":    " TrUe\r",
		"XDS_MAX_STREAMS": "7 ",
		"XDS_LOG_LEVEL":   "Debug",
	}
	lookUp := func(name string) (string, bool) { return variables[name], true }
	if err := flags.Parse([]string{"--admin", "127.0.0.1:1"}); err != nil {
		t.Fatal(err)
	}
	if err := applyEnvironment(flags, lookUp); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"admin":       "127.0.0.1:1",
		"insecure":    "true",
		"max-streams": "7",
		"log-level":   "debug",
		"consul-wait": "1m0s",
	} {
		got := flags.Lookup(name).Value.String()
		if got != want {
			t.Errorf("--%s is %q, want %q", name, got, want)
		}
	}
	variables["XDS_DRAIN_TIME"] = "soon"
	err := applyEnvironment(flags, lookUp)
	if err == nil || !strings.Contains(err.Error(), "XDS_DRAIN_TIME") {
		t.Errorf("got %v, want an error that names the variable", err)
	}
}

func TestAVariableThatNothingReadsIsNamedWithTheNearest(t *testing.T) {
	serve, _, err := newRootCommand().Find([]string{"serve"})
	check(t, err)
	for variable, want := range map[string]string{
		"XDS_FALLBACK":      "",
		"CONSUL_CACERT":     "",
		"CONSUL_GRPC_ADDR":  "",
		"CONSUL_BIND_ADDR":  "",
		"XDG_CACHE_HOME":    "",
		"XDS_FALBACK":       "broken did you mean XDS_FALLBACK?",
		"xds_only_file":     "broken did you mean XDS_ONLY_FILE?",
		"XDS_TLS-CERT":      "broken did you mean XDS_TLS_CERT?",
		"CONSUL_CA_CERT":    "broken did you mean CONSUL_CACERT?",
		"CONSUL_HTTP_TOKN":  "broken did you mean CONSUL_HTTP_TOKEN?",
		"XDS_QQQQQQQQQQQQQ": "broken remove it",
		"XDS_TOKEN":         "warning remove it",
	} {
		var got string
		for _, step := range unreadVariables(serve, []string{variable + "=s3cret"}) {
			got, _, _ = strings.Cut(string(step.Result)+" "+step.Fix, ";")
			if !strings.Contains(step.Text, variable) || strings.Contains(step.Text, "s3cret") {
				t.Errorf("%q must hold the name of %s, and not its value", step.Text, variable)
			}
		}
		if got != want {
			t.Errorf("%s gives %q, want %q", variable, got, want)
		}
	}
}

func TestOnlyFilesAsPeopleWriteThem(t *testing.T) {
	const clean = "web* api"
	for content, want := range map[string]string{
		"web*\napi\n":                     clean,
		"web*,api":                        clean,
		"\uFEFFweb*\r\n\r\n api \r\n":     clean,
		"# first\r'web*', \"api\" # then": clean,
		"web*\u00a0api":                   clean,
		"":                                "names no service",
		"# web\n":                         "names no service",
		"\xff\xfew\x00e\x00b\x00":         "save it as UTF-8",
		strings.Repeat("a\n", 1<<20):      "over 1 MiB",
	} {
		file := filepath.Join(t.TempDir(), "only")
		check(t, os.WriteFile(file, []byte(content), 0o600))
		patterns, err := readOnlyFile(file)
		if strings.Join(patterns, " ") != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%.40q gives %.40q and %v, want %q", content, patterns, err, want)
		}
	}
}

func TestTokenFilesAsEditorsSaveThem(t *testing.T) {
	for content, want := range map[string]string{
		"abc":                "abc",
		"abc\n":              "abc",
		"abc\r\n\r\n":        "abc",
		"\uFEFF abc ":        "abc",
		"":                   "",
		"\n":                 "",
		"abc\ndef":           "",
		"\xff\xfea\x00b\x00": "",
	} {
		file := filepath.Join(t.TempDir(), "token")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		got, err := readToken("other", file)
		if got != want || (err != nil) != (want == "") {
			t.Errorf("%q gives %q and %v, want %q", content, got, err, want)
		}
	}
}
