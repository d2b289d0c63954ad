package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
)

// envName returns the environment variable that stands for a flag.
func envName(flag string) string {
	return "XDS_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func hasVariable(flag *pflag.Flag) bool { return flag.Name != "help" && flag.Name != "version" }

// fromVariable is the annotation of a flag that applyEnvironment has set.
const fromVariable = "from-variable"

func isFromVariable(flag *pflag.Flag) bool { return flag.Annotations[fromVariable] != nil }

// applyEnvironment sets the flags that the command line left alone from their XDS_* variables.
func applyEnvironment(flags *pflag.FlagSet, lookUp func(string) (string, bool)) error {
	var failures []error
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed || !hasVariable(flag) {
			return
		}
		text, _ := lookUp(envName(flag.Name))
		text = strings.TrimSpace(text)
		if text == "" {
			return
		}
		if flag.Value.Type() == "bool" {
			text = strings.ToLower(text)
		}
		if err := flags.Set(flag.Name, text); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", envName(flag.Name), err))
		}
		_ = flags.SetAnnotation(flag.Name, fromVariable, []string{}) // the flag exists
	})
	return errors.Join(failures...)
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
		item = strings.TrimSpace(item)
		if item != "" {
			kept = append(kept, item)
		}
	}
	return kept
}
