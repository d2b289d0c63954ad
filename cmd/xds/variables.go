package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/resolve"
)

// consulVariables are those that Consul's client library reads for us.
var consulVariables = []string{
	"CONSUL_HTTP_ADDR", "CONSUL_HTTP_TOKEN", "CONSUL_HTTP_TOKEN_FILE", "CONSUL_HTTP_AUTH", "CONSUL_HTTP_SSL",
	"CONSUL_HTTP_SSL_VERIFY", "CONSUL_CACERT", "CONSUL_CAPATH", "CONSUL_CLIENT_CERT", "CONSUL_CLIENT_KEY",
	"CONSUL_TLS_SERVER_NAME", "CONSUL_NAMESPACE", "CONSUL_PARTITION",
}

// unreadVariables returns a step for each variable that seems meant for a command, and that it does not read.
func unreadVariables(cmd *cobra.Command, environment []string) (steps diagnose.Steps) {
	readers := variableReaders(cmd.Root())
	own := slices.DeleteFunc(slices.Sorted(maps.Keys(readers)), func(name string) bool {
		return !slices.Contains(readers[name], cmd.Name())
	})
	for _, variable := range slices.Sorted(slices.Values(environment)) {
		name, _, _ := strings.Cut(variable, "=")
		upper := strings.ToUpper(name)
		step := diagnose.Step{Name: "variables", Result: diagnose.Broken, Text: "nothing reads " + name}
		var meant string
		switch {
		case slices.Contains(own, name), slices.Contains(consulVariables, name):
			continue
		case len(readers[name]) > 0:
			// One shell may serve several commands.
			step.Result = diagnose.Warning
			step.Text = fmt.Sprintf("%s is for xds %s, and xds %s does not read it", name, readers[name][0], cmd.Name())
		case strings.HasPrefix(upper, "XDS_"):
			meant = resolve.Nearest(upper, own)
		case strings.HasPrefix(upper, "CONSUL_"):
			// Consul's agent and other tools have many more, so only a slip of one letter counts.
			meant = resolve.Nearest(upper, consulVariables)
			if levenshtein.ComputeDistance(upper, meant) > 1 {
				continue
			}
		default:
			continue
		}
		step.Fix = "remove it; xds " + cmd.Name() + " --help lists the flags, and each has a variable"
		if meant != "" {
			step.Fix = "did you mean " + meant + "?"
		}
		steps = append(steps, step)
	}
	return steps
}

// variableReaders returns the commands that read each variable of ours.
func variableReaders(root *cobra.Command) map[string][]string {
	readers := map[string][]string{}
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if hasVariable(flag) {
				readers[envName(flag.Name)] = append(readers[envName(flag.Name)], cmd.Name())
			}
		})
	}
	return readers
}
