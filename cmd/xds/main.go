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

const operation = "operation"

func main() { os.Exit(run()) }

func run() int {
	// net/http logs some of the errors that it also returns.
	log.SetOutput(io.Discard)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal then ends the process at once.
	context.AfterFunc(ctx, stop)
	cmd, err := newRootCommand().ExecuteContextC(ctx)
	if code, found := errors.AsType[exitCode](err); found || err == nil {
		return int(code)
	}
	lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
	for i, line := range lines {
		lines[i] = plain(strings.TrimSpace(line))
	}
	fmt.Fprintln(os.Stderr, "xds:", strings.Join(lines, "\n  "))
	if cmd.GroupID == diagnosis {
		return 2
	}
	return 1
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "xds",
		Short:         "An Envoy control plane for Consul",
		Long:          "xds serves a Consul service mesh to Envoy over xDS.\n\nEvery flag can also be set as a variable: --log-level is XDS_LOG_LEVEL.",
		Version:       currentVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			return applyEnvironment(cmd.Flags(), os.LookupEnv)
		},
	}
	cobra.EnableCommandSorting = false
	root.AddGroup(
		&cobra.Group{ID: operation, Title: "Commands:"},
		&cobra.Group{ID: diagnosis, Title: "Diagnosis (exit 0: all is well, 1: something is wrong, 2: cannot tell):"},
	)
	for _, cmd := range []*cobra.Command{newServeCommand(), newBootstrapCommand(), newLoadtestCommand()} {
		cmd.GroupID = operation
		root.AddCommand(cmd)
	}
	root.AddCommand(newStatusCommand(), newExplainCommand(), newConfigCommand(), newDoctorCommand(), newReadyCommand(), newVersionCommand())
	return root
}
