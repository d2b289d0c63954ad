package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/pflag"

	"github.com/xds/xds/catalog"
)

// mirrorFlags say how Consul is read, by the server and by the doctor alike.
type mirrorFlags struct {
	consul           consulFlags
	wait             time.Duration
	watches          int
	defaultIntention string
	dnsServer        string
	agentRanges      []string
	virtualRanges    []string
}

func (f *mirrorFlags) register(flags *pflag.FlagSet) {
	f.consul.register(flags)
	flags.DurationVar(&f.wait, "consul-wait", catalog.DefaultWait,
		"longest that a query to Consul blocks; lower it if something in between cuts long requests")
	flags.IntVar(&f.watches, "consul-watches", catalog.DefaultWatches,
		"service names that get a blocking query of their own on HTTP/1.1; with HTTPS, all do")
	choiceVar(flags, &f.defaultIntention, "default-intention",
		"verdict for calls with no intention (default: what Consul confirms)", "allow", "deny")
	flags.StringSliceVar(&f.agentRanges, "agent-cidr", nil,
		"addresses of other nodes' agents that may be asked for exposed checks, with our token; may repeat")
	flags.StringSliceVar(&f.virtualRanges, "virtual-ip-range", nil,
		"range in which Consul assigns virtual IPs, besides its defaults and what its agent shows; may repeat")
	flags.StringVar(&f.dnsServer, "dns-server", "",
		"IP or IP:PORT of the DNS server for instances' hostnames (default: the system's)")
}

// consulAccess is what the flags decide of a Mirror's setup. It follows the files with the token and the certificates.
type consulAccess struct {
	config   *api.Config
	settings catalog.Settings
	tls      consulTLS
}

func (f *mirrorFlags) access(files *reloader) (a consulAccess, err error) {
	if a.config, err = f.consul.config(); err != nil {
		return a, err
	}
	if a.settings, err = f.settings(); err != nil {
		return a, err
	}
	if a.tls, err = followConsulTLS(files, "Consul", a.config.TLSConfig); err != nil {
		return a, err
	}
	a.tls.secure(a.config.Transport)
	if file := f.consul.tokenFile; file != "" {
		a.settings.Token, err = follow(files, "token for Consul", func() (string, error) { return readToken("", file) })
	}
	return a, err
}

func (f *mirrorFlags) settings() (settings catalog.Settings, err error) {
	settings = catalog.Settings{Wait: f.wait, Watches: f.watches}
	if f.wait < time.Second || f.watches < 1 {
		return settings, errors.New("--consul-wait must be at least 1s, and --consul-watches at least 1")
	}
	if f.defaultIntention != "" {
		settings.DefaultAllow = new(f.defaultIntention == "allow")
	}
	for _, text := range trimmed(f.agentRanges) {
		prefix, err := parseRange(text)
		if err != nil {
			return settings, fmt.Errorf("--agent-cidr %q is not a range such as 10.0.0.0/8", text)
		}
		settings.AgentRanges = append(settings.AgentRanges, prefix)
	}
	for _, text := range trimmed(f.virtualRanges) {
		prefix, err := netip.ParsePrefix(text)
		if err != nil || prefix.Bits() == 0 || prefix.Addr().Is4In6() {
			return settings, fmt.Errorf("--virtual-ip-range %q is not a range such as 198.18.0.0/16", text)
		}
		settings.VirtualRanges = append(settings.VirtualRanges, prefix)
	}
	settings.Resolver, err = newResolver(strings.TrimSpace(f.dnsServer))
	return settings, err
}

// parseRange reads a CIDR range, or a single IP as a range of one.
func parseRange(text string) (netip.Prefix, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil {
		return netip.ParsePrefix(text)
	}
	return ip.Prefix(ip.BitLen())
}

// newResolver returns a resolver that asks one DNS server, or with none the system's.
func newResolver(server string) (*net.Resolver, error) {
	if server == "" {
		return net.DefaultResolver, nil
	}
	_, err := netip.ParseAddr(server)
	if err == nil {
		server = net.JoinHostPort(server, "53")
	}
	if err := checkPort("--dns-server", server); err != nil {
		return nil, err
	}
	if _, err := netip.ParseAddrPort(server); err != nil {
		return nil, fmt.Errorf("--dns-server %q is not IP or IP:PORT", server)
	}
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}
	return &net.Resolver{PreferGo: true, Dial: dial}, nil
}
