package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/identity"
)

const (
	defaultListen = "127.0.0.1:18000"
	defaultAdmin  = "127.0.0.1:18001"
)

type serveFlags struct {
	check          bool
	listen         []string
	admin          string
	metrics        []string
	signingAddress string
	insecure       bool
	pprof          bool
	recheck        time.Duration
	healthGrace    time.Duration
	staleAfter     time.Duration
	rootWait       time.Duration
	drain          time.Duration
	limits         ads.Limits
	tls            tlsFlags
	replicas       replicaFlags
	mirror         mirrorFlags
	fallback       fallbackFlags
	log            logFlags
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Watch Consul and serve xDS to Envoys",
		Long: "Watch Consul and serve xDS to Envoys.\n\n" +
			"SIGHUP reads the files again: certificates, keys, the token and --only-file. " +
			"The server also notices by itself when they change.",
		Example: `  xds serve
  xds serve --check
  CONSUL_HTTP_TOKEN_FILE=token xds serve --listen 127.0.0.1:18000 --listen unix:///run/xds.sock
  xds serve --fallback 127.0.0.1:8502 --only 'web*'`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.check {
				return checkSetup(cmd, &f)
			}
			return f.run(cmd)
		},
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *serveFlags) run(cmd *cobra.Command) error {
	hangups := catchHangups()
	log := f.log.logger(cmd.ErrOrStderr())
	// This takes in what libraries log.
	slog.SetDefault(log)
	for _, step := range unreadVariables(cmd, os.Environ()) {
		log.Warn("ignoring a variable", "cause", step.Text, "fix", step.Fix)
	}
	limitMemory(cmd.Context(), log)
	paceCollector(cmd.Context())
	s, err := newServer(f, log)
	if err != nil {
		return err
	}
	return s.serve(cmd.Context(), hangups)
}

func (f *serveFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.BoolVar(&f.check, "check", false, "check the flags, variables, files and the way to Consul, and exit")
	flags.StringSliceVar(&f.listen, listenFlag, []string{defaultListen},
		"address for xDS: HOST:PORT, tls://HOST:PORT or unix://PATH; may repeat")
	// A later --admin replaces an earlier one, as it always has, so this is no slice.
	flags.StringVar(&f.admin, adminFlag, defaultAdmin,
		"addresses for the web page, diagnosis, health and metrics, as in --listen and with commas between; empty for none")
	flags.StringSliceVar(&f.metrics, metricsFlag, nil, "address for health and metrics alone, as in --listen")
	flags.BoolVar(&f.pprof, "pprof", false, "serve Go's profiles at /debug/pprof/ on the admin port")
	f.tls.register(flags)
	flags.BoolVar(&f.insecure, "insecure", false, "allow xDS beyond loopback without TLS, or without default-deny ACLs")
	f.replicas.register(flags)
	f.fallback.register(flags)
	f.mirror.register(flags)
	flags.StringVar(&f.signingAddress, "consul-grpc-addr", "",
		"gRPC port of a Consul server, for ingress certificates: HOST:PORT or https://HOST:PORT "+
			"(default: from the catalog)")
	flags.DurationVar(&f.recheck, "token-recheck", identity.DefaultRecheck,
		"how often the tokens of open streams are checked again")
	flags.DurationVar(&f.healthGrace, "health-grace", 0,
		"how long a service keeps its last instances when only their agent is away or has restarted")
	flags.DurationVar(&f.staleAfter, "stale-after", ads.DefaultStaleAfter,
		"how long Consul may be away before the server is unready and ends its streams")
	flags.DurationVar(&f.rootWait, "root-wait", ads.DefaultRootWait,
		"longest time that a proxy keeps its old certificate while others lack the new CA root")
	flags.DurationVar(&f.drain, "drain-time", 10*time.Second, "longest time over which streams are ended at shutdown")
	flags.IntVar(&f.limits.Streams, "max-streams", ads.DefaultStreams, "most open streams")
	flags.IntVar(&f.limits.StreamsPerAddress, "max-streams-per-address", ads.DefaultStreamsPerAddress,
		"most open streams from one address")
	flags.IntVar(&f.limits.NewStreamsPerSecond, "max-stream-rate", ads.DefaultNewStreamsPerSecond,
		"most new streams a second")
	f.log.register(flags)
}

// validate refuses values that are out of range. It also puts the signing address into its clean form.
func (f *serveFlags) validate() (err error) {
	if f.recheck < time.Second {
		return errors.New("--token-recheck must be at least 1s")
	}
	// A healthy Consul is silent for as long as a query blocks.
	least := min(f.mirror.wait, 10*time.Second) * 3 / 2
	if f.staleAfter < least {
		return fmt.Errorf("--stale-after must be at least %s, or --consul-wait lower", least)
	}
	lowestLimit := min(f.limits.Streams, f.limits.StreamsPerAddress, f.limits.NewStreamsPerSecond)
	if lowestLimit < 1 || min(f.healthGrace, f.rootWait, f.drain) < 0 {
		return errors.New("the --max-* limits must be at least 1, " +
			"and --health-grace, --root-wait and --drain-time not negative")
	}
	text := strings.TrimSpace(f.signingAddress)
	if text == "" {
		return nil
	}
	if err := checkPort("--consul-grpc-addr", text); err != nil {
		return err
	}
	f.signingAddress, err = consulAddress(text)
	if err != nil || strings.HasPrefix(f.signingAddress, "unix:") {
		return fmt.Errorf("--consul-grpc-addr %q is not HOST:PORT or https://HOST:PORT", text)
	}
	return nil
}
