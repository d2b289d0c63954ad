package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/fleet"
)

func newPlanCommand() *cobra.Command {
	var f adminFlags
	var question diagnose.PlanQuestion
	var all bool
	cmd := &cobra.Command{
		Use:   "plan [FILE...]",
		Short: "Say what config entries and registrations would do, before they are written",
		Long: "Apply files to a copy of the server's state, and say which calls would stop or start, " +
			"what Consul would refuse, and which proxies would change. Nothing is written.\n" +
			"FILE is what consul config write or consul services register takes, in HCL or JSON, " +
			"a folder of such files, or - for the standard input.\n" +
			"It exits 1 if Consul would refuse an edit, a call on the map would stop, or a Problem would appear.",
		Example: `  xds plan api-router.hcl
  xds plan mesh/ --json
  xds plan --delete service-intentions/api --diff`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			question.Deletes = trimmed(question.Deletes)
			if len(args)+len(question.Deletes) == 0 {
				return errors.New("name a file, a folder or -, or give --delete KIND/NAME")
			}
			question.Files, err = readEditFiles(args, cmd.InOrStdin())
			if err != nil {
				return err
			}
			question.Node = strings.TrimSpace(question.Node)
			var plan diagnose.Plan
			if err := f.send(cmd.Context(), fleet.Question{Path: "/v1/plan", Body: question}, &plan); err != nil {
				return err
			}
			p := newPrinter(cmd.OutOrStdout())
			if f.json {
				p.Write(safeJSON(plan))
			} else {
				planPrinter{printer: p, all: all}.plan(plan)
			}
			_, err = p.WriteTo(cmd.OutOrStdout())
			return cmp.Or(err, exitFor(plan.Result))
		},
	}
	f.register(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&question.Deletes, "delete", nil,
		"config entry to delete, as KIND/NAME, or service to deregister, as service/ID; may repeat")
	flags.StringVar(&question.Node, "node", "", "Consul node whose agent would take the services (default: where each is)")
	flags.BoolVar(&question.Diff, "diff", false, "also show how Envoy's configuration would change, without its secrets")
	flags.BoolVar(&all, "all", false, "print every row of a long list")
	return cmd
}
