package main

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// gatewayFlags make a load balancer of a user-run Envoy.
type gatewayFlags struct {
	http      []string
	forwards  []string
	certFiles []string
	keyFiles  []string
	publish   []string
}

func (f *gatewayFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.http, "gateway", nil,
		"IP:PORT or tls://IP:PORT of an HTTP listener that routes to those services by Host; may repeat")
	flags.StringSliceVar(&f.publish, "publish", nil,
		"hosts of that listener: names, as in Consul's DNS, or tags, such as xds-route=HOST/PATH, or both (default: names)")
	flags.StringSliceVar(&f.forwards, "forward", nil,
		"IP:PORT=CLUSTER or tls://IP:PORT=CLUSTER, to pass a TCP port on to a service; may repeat")
	flags.StringSliceVar(&f.certFiles, "gateway-cert", nil,
		"certificate of the tls:// listeners, as Envoy will find it; may repeat, to be chosen by SNI")
	flags.StringSliceVar(&f.keyFiles, "gateway-key", nil, "key of each of those certificates")
}

func (f *gatewayFlags) isSet() bool {
	return len(trimmed(slices.Concat(f.http, f.forwards, f.certFiles, f.keyFiles, f.publish))) > 0
}

// listeners returns those of --gateway and --forward.
func (f *gatewayFlags) listeners() (listeners []mesh.OwnListener, err error) {
	add := func(flag, text, cluster string) error {
		text, usesTLS := cutScheme(strings.TrimSpace(text), "tls://")
		at, err := parseListenAddress(flag, text)
		switch {
		case err != nil:
			return err
		case !at.IsValid():
			return fmt.Errorf("--%s has no IP:PORT", flag)
		case isTaken(at, listeners):
			return fmt.Errorf("two listeners have the address %s", at)
		}
		listeners = append(listeners, mesh.OwnListener{Address: at, TLS: usesTLS, Cluster: cluster})
		return nil
	}
	for _, text := range trimmed(f.http) {
		if err := add("gateway", text, ""); err != nil {
			return nil, err
		}
	}
	for _, text := range trimmed(f.forwards) {
		address, cluster, _ := strings.Cut(text, "=")
		cluster = resolve.CleanName(cluster)
		if cluster == "" {
			return nil, fmt.Errorf("--forward %q is not IP:PORT=CLUSTER, such as 0.0.0.0:5432=db.service.consul", text)
		}
		if err := add("forward", address, cluster); err != nil {
			return nil, err
		}
	}
	return listeners, nil
}

func isTaken(at netip.AddrPort, listeners []mesh.OwnListener) bool {
	return at.Port() != 0 && slices.ContainsFunc(listeners, func(l mesh.OwnListener) bool {
		return mesh.Address{IP: at}.Overlaps(mesh.Address{IP: l.Address})
	})
}

// addTo adds the listeners to a bootstrap, and to its metadata what they need from the server.
func (f *gatewayFlags) addTo(b *mesh.Bootstrap) (err error) {
	if b.Listeners, err = f.listeners(); err != nil {
		return err
	}
	certFiles, keyFiles := trimmed(f.certFiles), trimmed(f.keyFiles)
	usesTLS := slices.ContainsFunc(b.Listeners, func(l mesh.OwnListener) bool { return l.TLS })
	switch {
	case len(certFiles) != len(keyFiles):
		return errors.New("give one --gateway-key for each --gateway-cert")
	case usesTLS && len(certFiles) == 0:
		return errors.New("a tls:// listener needs --gateway-cert and --gateway-key")
	case !usesTLS && len(certFiles) > 0:
		return errors.New("no listener would present --gateway-cert; write --gateway tls://IP:PORT")
	case len(trimmed(f.http)) > 0 && b.Own["services"] == nil:
		return errors.New("--gateway publishes only what --services names; add --services")
	case len(trimmed(f.publish)) > 0 && b.Own["services"] == nil:
		return errors.New("--publish concerns only what --services names; add --services")
	}
	b.Certificates = len(certFiles)
	for i := range certFiles {
		appendTo(b.Own, "certificates", map[string]any{"cert_file": certFiles[i], "key_file": keyFiles[i]})
	}
	for _, item := range trimmed(f.publish) {
		appendTo(b.Own, "publish", item)
	}
	for _, l := range b.Listeners {
		if l.Cluster != "" {
			appendTo(b.Own, "forwarded", l.Cluster)
		}
	}
	if len(b.Listeners) > 0 && b.Own["services"] == nil {
		// Without the key it would get every service.
		b.Own["services"] = []any{}
	}
	return nil
}
