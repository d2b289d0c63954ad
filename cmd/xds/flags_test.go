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
