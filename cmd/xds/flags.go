package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

func variableOf(flag string) string {
	return "XDS_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// applyEnvironment sets the flags that the command line left alone from their XDS_* variables.
func applyEnvironment(flags *pflag.FlagSet, lookUp func(string) (string, bool)) (err error) {
	flags.VisitAll(func(flag *pflag.Flag) {
		text, _ := lookUp(variableOf(flag.Name))
		if text = strings.TrimSpace(text); text == "" || flag.Changed || flag.Name == "help" || flag.Name == "version" {
			return
		}
		if flag.Value.Type() == "bool" {
			text = strings.ToLower(text)
		}
		if failure := flags.Set(flag.Name, text); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", variableOf(flag.Name), failure))
		}
	})
	return err
}

// choice is a flag that takes one of a few words, in any letter case.
type choice struct {
	value   *string
	choices []string
}

func choiceVar(flags *pflag.FlagSet, value *string, name, usage string, choices ...string) {
	flags.Var(choice{value, choices}, name, usage)
}

func (c choice) String() string { return *c.value }
func (c choice) Type() string   { return strings.Join(c.choices, "|") }

func (c choice) Set(text string) error {
	text = strings.ToLower(strings.TrimSpace(text))
	if !slices.Contains(c.choices, text) {
		return errors.New("use one of " + strings.Join(c.choices, ", "))
	}
	*c.value = text
	return nil
}

// trimmed drops the spaces and empty items that a comma-separated list picks up.
func trimmed(items []string) (kept []string) {
	for _, item := range items {
		if item = strings.TrimSpace(item); item != "" {
			kept = append(kept, item)
		}
	}
	return kept
}

type logFlags struct{ level, format string }

func (f *logFlags) register(flags *pflag.FlagSet) {
	f.level, f.format = "info", "text"
	choiceVar(flags, &f.level, "log-level", "least severe level to log", "debug", "info", "warn", "error")
	choiceVar(flags, &f.format, "log-format", "format of the log on standard error", "text", "json")
}

func (f *logFlags) logger(w io.Writer) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(f.level)) // the flag admits only slog's names
	options := &slog.HandlerOptions{Level: level}
	if f.format == "json" {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}
