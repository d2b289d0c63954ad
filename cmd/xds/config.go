package main

import (
	"net/url"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/diagnose"
)

func newConfigCommand() *cobra.Command {
	var f adminFlags
	var node string
	cmd := &cobra.Command{
		Use:   "config PROXY",
		Short: "Print what a proxy has been sent, without its secrets",
		Example: `  xds config web-sidecar-proxy
  xds config web-sidecar-proxy --json | jq '.clusters[].name'`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var config diagnose.Config
			query := url.Values{"id": args, "node": {node}}
			if err := f.get(cmd.Context(), "/v1/config", query, &config); err != nil {
				return err
			}
			text := safeJSON(config)
			if !f.json {
				text, err = yaml.JSONToYAML(text)
				if err != nil {
					return err
				}
			}
			_, err = cmd.OutOrStdout().Write(text)
			return err
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&node, "node", "", "Consul node of the proxy, where several nodes use its ID")
	return cmd
}
