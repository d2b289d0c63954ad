package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/loadtest"
)

type loadtestFlags struct {
	loadtest.Options
	consul   consulFlags
	tls      api.TLSConfig
	protocol string
	json     bool
}

func newLoadtestCommand() *cobra.Command {
	f := loadtestFlags{protocol: "delta"}
	cmd := &cobra.Command{
		Use:   "loadtest",
		Short: "Measure an ADS server with simulated sidecars",
		Long: "Register a synthetic mesh in Consul, connect a simulated Envoy for each of its sidecars, " +
			"and time endpoint changes.\n" +
			"The mesh is removed afterwards, also on Ctrl-C. " +
			"Transparent proxies of the same Consul see its services meanwhile.",
		Example: `  xds loadtest --proxies 1000
  xds loadtest --proxies 1000 --server 127.0.0.1:8502 --json   # Consul's own xDS
  xds loadtest --changes 2000 --rate 100 --tokens`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *loadtestFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.Client.Address, "server", defaultListen, "address of the ADS server: HOST:PORT or unix://PATH")
	flags.IntVar(&f.Proxies, "proxies", 100, "simulated sidecars, each with a connection of its own")
	flags.IntVar(&f.Upstreams, "upstreams", 20, "services that each one calls")
	flags.IntVar(&f.Services, "services", 0, "services to choose those from (default: as many as --upstreams)")
	flags.IntVar(&f.Instances, "instances", 5, "instances of each service")
	flags.IntVar(&f.Changes, "changes", 10, "endpoint changes to make")
	flags.Float64Var(&f.Rate, "rate", 0, "changes a second (default: each after the last has arrived)")
	choiceVar(flags, &f.protocol, "protocol", "xDS variant: delta, or state of the world", "delta", "sotw")
	flags.BoolVar(&f.Client.LargeNode, "repeat-node", false,
		"repeat a 60 KB node in every request, as Envoy does with Consul's bootstrap")
	flags.BoolVar(&f.Tokens, "tokens", false,
		"create an ACL token for each proxy (default: they present the token for Consul)")
	flags.BoolVar(&f.Reconnect, "reconnect", false,
		"reconnect as Envoy does, to time a restart (default: a lost stream fails the run)")
	flags.StringVar(&f.tls.CAFile, "ca-file", "", "CA of the server's certificate; turns on TLS")
	flags.StringVar(&f.tls.Address, "tls-server-name", "", "name to expect in that certificate")
	flags.StringVar(&f.Prefix, "prefix", "xds-load", "start of the names of all that is registered")
	flags.DurationVar(&f.Timeout, "timeout", 2*time.Minute, "longest wait for the first configuration, or for a change")
	flags.BoolVar(&f.json, "json", false, "print the report as JSON")
	f.consul.register(flags)
}

func (f *loadtestFlags) run(cmd *cobra.Command) error {
	if err := f.completeOptions(); err != nil {
		return err
	}
	f.Progress = func(format string, args ...any) { fmt.Fprintf(cmd.ErrOrStderr(), format+"\n", args...) }
	report, err := loadtest.Run(cmd.Context(), f.Options)
	switch {
	case report.Proxies == 0:
		return err
	case f.json:
		return errors.Join(err, json.NewEncoder(cmd.OutOrStdout()).Encode(report))
	}
	return errors.Join(err, report.WriteTable(cmd.OutOrStdout()))
}

// completeOptions fills in the Options that no flag sets directly.
func (f *loadtestFlags) completeOptions() error {
	if err := cmp.Or(checkPort("--server", f.Client.Address), checkPEMFiles(f.tls.CAFile)); err != nil {
		return err
	}
	config, err := f.consul.config()
	if err != nil {
		return err
	}
	f.Consul, err = api.NewClient(config)
	if err != nil {
		return err
	}
	config.HttpClient.Timeout = 30 * time.Second
	if f.tls.CAFile != "" {
		secure, err := identity.ConsulCredentials(f.tls)
		if err != nil {
			return fmt.Errorf("cannot use --ca-file: %w", err)
		}
		f.Client.DialOptions = []grpc.DialOption{grpc.WithTransportCredentials(secure)}
	}
	f.Client.Address = strings.TrimSpace(f.Client.Address)
	f.Client.Token = config.Token
	f.Client.Delta = f.protocol == "delta"
	f.Services = cmp.Or(f.Services, f.Upstreams)
	f.Prefix = strings.ToLower(strings.TrimSpace(f.Prefix))
	return nil
}
