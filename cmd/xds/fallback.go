package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/resolve"
)

// fallbackFlags lead to Consul's own xDS server, and say which proxies are relayed to it.
type fallbackFlags struct {
	address      string
	caFile       string
	only         []string
	serveClassic bool
	serveNewer   bool
}

func (f *fallbackFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.address, "fallback", "",
		"Consul's own gRPC port, to relay the proxies that xds cannot serve in full: "+
			"HOST:PORT, https://HOST:PORT or unix://PATH")
	flags.StringVar(&f.caFile, "fallback-ca-file", "",
		"CA of that port's certificate (default: the one for Consul's HTTPS)")
	flags.StringSliceVar(&f.only, "only", nil,
		"serve only the services that match, such as 'web*', and relay the rest; may repeat")
	flags.BoolVar(&f.serveClassic, "serve-classic", false,
		"serve Envoy 1.24 to 1.33 also with --fallback, which otherwise relays them")
	flags.BoolVar(&f.serveNewer, "serve-newer", false,
		"serve API gateways and the proxies with JWT rules, extensions, RateLimits or PrioritizeByLocality "+
			"also with --fallback, which otherwise relays them")
}

// fallback returns the relay's settings, or nil if there is no --fallback.
func (f *fallbackFlags) fallback(consulTLS api.TLSConfig, allowPlain bool) (*ads.Fallback, error) {
	text := strings.TrimSpace(f.address)
	only := trimmed(f.only)
	switch {
	case f.only != nil && len(only) == 0:
		return nil, errors.New("--only is empty; " +
			"leave it out to serve every service, or write --only nothing to relay them all")
	case text == "" && (len(only) > 0 || f.caFile != ""):
		return nil, errors.New("--only and --fallback-ca-file need --fallback, the address of Consul's own gRPC port")
	case text == "":
		return nil, nil
	}
	if err := cmp.Or(checkPort("--fallback", text), checkPEMFiles(f.caFile)); err != nil {
		return nil, err
	}
	fallback := &ads.Fallback{
		Credentials:  insecure.NewCredentials(),
		ServeClassic: f.serveClassic,
		ServeNewer:   f.serveNewer,
	}
	if len(only) > 0 {
		fallback.Only = func(service string) bool { return matchesAny(only, service) }
	}
	if path, ok := socketPath(text); ok {
		fallback.Target = "unix:" + path
		return fallback, nil
	}
	address, secure := cutScheme(strings.TrimRight(text, "/"), "https://")
	address, _ = cutScheme(address, "http://")
	host, _, err := net.SplitHostPort(address)
	fallback.Target = "passthrough:///" + address
	local := strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
	switch {
	case err != nil || strings.Contains(address, "/"):
		return nil, fmt.Errorf("--fallback %q is not HOST:PORT, https://HOST:PORT or unix://PATH", text)
	case secure:
		consulTLS.CAFile = cmp.Or(f.caFile, consulTLS.CAFile)
		fallback.Credentials, err = identity.ConsulCredentials(consulTLS)
		if err != nil {
			return nil, fmt.Errorf("cannot use the TLS files for --fallback: %w", err)
		}
	case f.caFile != "":
		return nil, fmt.Errorf("--fallback-ca-file needs TLS; write --fallback https://%s", address)
	case !local && !allowPlain:
		return nil, fmt.Errorf("--fallback %s would send tokens and private keys over the network in the clear; "+
			"use https://, or pass --insecure", text)
	}
	return fallback, nil
}

// matchesAny reports whether a service matches one of the patterns, in any letter case.
func matchesAny(patterns []string, service string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		return resolve.MatchGlob(strings.ToLower(pattern), strings.ToLower(service))
	})
}
