package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xds/xds/internal/ads"
)

// fallbackFlags lead to Consul's own xDS server, and say which proxies are relayed to it.
type fallbackFlags struct {
	address      string
	caFile       string
	only         []string
	onlyFile     string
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
	flags.StringVar(&f.onlyFile, "only-file", "", "file that holds the list of --only; read again when it changes")
	flags.BoolVar(&f.serveClassic, "serve-classic", false,
		"serve Envoy 1.24 to 1.33 also with --fallback, which otherwise relays them")
	flags.BoolVar(&f.serveNewer, "serve-newer", false,
		"serve API gateways and the proxies with JWT rules, extensions, RateLimits or PrioritizeByLocality "+
			"also with --fallback, which otherwise relays them")
}

// fallback returns the relay's settings, or nil if there is no --fallback.
func (f *fallbackFlags) fallback(files *reloader, settings api.TLSConfig, allowPlain bool) (*ads.Fallback, error) {
	text := strings.TrimSpace(f.address)
	only, err := f.canary(files)
	switch {
	case err != nil:
		return nil, err
	case text == "" && (only != nil || f.caFile != ""):
		return nil, errors.New("--only, --only-file and --fallback-ca-file need --fallback, " +
			"the address of Consul's own gRPC port")
	case text == "":
		return nil, nil
	}
	if err := checkPort("--fallback", text); err != nil {
		return nil, err
	}
	fallback := &ads.Fallback{
		Address:      text,
		Credentials:  insecure.NewCredentials(),
		Only:         only,
		ServeClassic: f.serveClassic,
		ServeNewer:   f.serveNewer,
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
		settings.CAFile = cmp.Or(f.caFile, settings.CAFile)
		current, err := followConsulTLS(files, "--fallback", settings)
		if err != nil {
			return nil, err
		}
		fallback.Credentials = current.credentials()
	case f.caFile != "":
		return nil, fmt.Errorf("--fallback-ca-file needs TLS; write --fallback https://%s", address)
	case !local && !allowPlain:
		return nil, fmt.Errorf("--fallback %s would send tokens and private keys over the network in the clear; "+
			"use https://, or pass --insecure", text)
	}
	return fallback, nil
}
