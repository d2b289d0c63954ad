package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/diagnose"
)

func newReadyCommand() *cobra.Command {
	var admin adminPortFlags
	cmd := &cobra.Command{
		Use:   "ready",
		Short: "Exit 0 if the server is ready; the health check for an image that has no curl",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			step := checkServer(cmd.Context(), admin)
			if step.Result != diagnose.OK {
				return errors.New(step.Text)
			}
			return nil
		},
	}
	admin.register(cmd.Flags())
	return cmd
}
