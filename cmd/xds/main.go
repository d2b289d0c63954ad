// Command xds is an Envoy control plane for Consul.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// The groups of commands in the help.
const (
	operationGroup = "operation"
	// diagnosisGroup holds the commands that exit 1 when they find something wrong, and 2 when they cannot tell.
	diagnosisGroup = "diagnosis"
)

func main() { os.Exit(run()) }

// run returns the exit code.
func run() int {
	// net/http logs some of the errors that it also returns.
	log.SetOutput(io.Discard)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, stop)
	cmd, err := newRootCommand().ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	printError(err)
	if cmd.GroupID == diagnosisGroup {
		return 2
	}
	return 1
}

func printError(err error) {
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	for i, line := range lines {
		lines[i] = safeText(strings.TrimSpace(line))
	}
	fmt.Fprintln(os.Stderr, "xds:", strings.Join(lines, "\n  "))
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "xds",
		Short: "An Envoy control plane for Consul",
		Long: "xds serves a Consul service mesh to Envoy over xDS.\n\n" +
			"Every flag can also be set as a variable: --log-level is XDS_LOG_LEVEL.",
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			return applyEnvironment(cmd.Flags(), os.LookupEnv)
		},
	}
	cobra.EnableCommandSorting = false
	root.AddGroup(
		&cobra.Group{ID: operationGroup, Title: "Commands:"},
		&cobra.Group{
			ID:    diagnosisGroup,
			Title: "Diagnosis (exit 0: all is well, 1: something is wrong, 2: cannot tell):",
		},
	)
	operations := []*cobra.Command{newServeCommand(), newBootstrapCommand(), newCertsCommand(), newLoadtestCommand()}
	for _, cmd := range operations {
		cmd.GroupID = operationGroup
		root.AddCommand(cmd)
	}
	root.AddCommand(
		newStatusCommand(),
		newExplainCommand(),
		newPlanCommand(),
		newConfigCommand(),
		newDoctorCommand(),
		newSelftestCommand(),
		newReadyCommand(),
		newVersionCommand(),
	)
	return root
}
