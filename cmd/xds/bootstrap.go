package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/translate"
)

type bootstrapFlags struct {
	mesh.Bootstrap
	proxyID, server, token, tokenFile string
	admin, gateway, protocol          string
	consul                            consulFlags
}

func newBootstrapCommand() *cobra.Command {
	f := bootstrapFlags{protocol: "delta"}
	cmd := &cobra.Command{
		Use:   "bootstrap",
		Short: "Print an Envoy bootstrap that points at xds",
		Long: "Print an Envoy bootstrap, in YAML, for an Envoy of your own or, with --proxy-id, for a registered sidecar or gateway.\n" +
			"It needs no Consul agent. With --proxy-id it reads the catalog if it can, to warn of settings that it does not apply.",
		Example: `  xds bootstrap --identity edge --services api.virtual.consul --gateway 127.0.0.1:8080 > envoy.yaml
  xds bootstrap --proxy-id web-sidecar-proxy --token-file web.token --server unix:///run/xds.sock > envoy.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			b, err := f.bootstrap()
			if err != nil {
				return err
			}
			if b.Token == "" && os.Getenv(api.HTTPTokenEnvName)+os.Getenv(api.HTTPTokenFileEnvName) != "" {
				fmt.Fprintln(cmd.ErrOrStderr(), "xds: warning: the bootstrap has no token, since CONSUL_HTTP_TOKEN is not copied into it; pass --token or --token-file")
			}
			if !b.Own {
				f.completeFromCatalog(cmd.Context(), &b, cmd.ErrOrStderr())
			}
			return printYAML(cmd.OutOrStdout(), translate.Bootstrap(b))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Identity, "identity", "", "mesh service that an Envoy of your own acts as")
	flags.StringSliceVar(&f.Services, "services", nil, "clusters that it gets, such as api.virtual.consul or '*.service.consul' (default: all)")
	flags.StringVar(&f.gateway, "gateway", "", "IP:PORT of an HTTP listener that routes to those services by Host")
	flags.StringVar(&f.NodeID, "node-id", "", "its name in logs (default: the identity, else envoy)")
	flags.StringVar(&f.proxyID, "proxy-id", "", "service ID of a registered sidecar or gateway")
	flags.StringVar(&f.ConsulNode, "node-name", "", "Consul node of that proxy, where several nodes use the ID")
	flags.StringVar(&f.server, "server", defaultListen, "address of xds: HOST:PORT or unix://PATH")
	flags.StringVar(&f.token, "token", "", "ACL token that Envoy presents; it is written into the output")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token")
	flags.StringVar(&f.CAFile, "ca-file", "", "CA of the server's certificate, as Envoy will find it; turns on TLS")
	flags.StringVar(&f.ServerName, "tls-server-name", "", "name to expect in that certificate (default: the server's host)")
	flags.StringVar(&f.CertFile, "client-cert", "", "client certificate for the server")
	flags.StringVar(&f.KeyFile, "client-key", "", "key of that certificate")
	flags.StringVar(&f.admin, "envoy-admin", "127.0.0.1:19000", "IP:PORT of Envoy's admin interface; empty for none")
	choiceVar(flags, &f.protocol, "protocol", "xDS variant: delta, or state of the world", "delta", "sotw")
	f.consul.register(flags)
	return cmd
}

func (f *bootstrapFlags) bootstrap() (mesh.Bootstrap, error) {
	b := f.Bootstrap
	proxyID := strings.TrimSpace(f.proxyID)
	b.Own, b.Identity, b.Services, b.StateOfTheWorld = proxyID == "", strings.TrimSpace(b.Identity), trimmed(b.Services), f.protocol == "sotw"
	switch {
	case !b.Own && (b.Identity+f.gateway+b.NodeID != "" || len(b.Services) > 0):
		return b, errors.New("--proxy-id takes its settings from Consul; leave out --identity, --services, --gateway and --node-id")
	case b.Own && b.ConsulNode != "":
		return b, errors.New("--node-name needs --proxy-id")
	case f.gateway != "" && len(b.Services) == 0:
		return b, errors.New("--gateway publishes only what --services names; add --services")
	case b.CAFile == "" && b.ServerName+b.CertFile != "", (b.CertFile == "") != (b.KeyFile == ""):
		return b, errors.New("TLS needs --ca-file, and a client certificate needs both --client-cert and --client-key")
	}
	if problems := resolve.CheckPatterns(b.Identity, b.Services); len(problems) > 0 {
		return b, fmt.Errorf("%s: %s; %s", problems[0].Subject, problems[0].Cause, problems[0].Fix)
	}
	b.NodeID = cmp.Or(proxyID, strings.TrimSpace(b.NodeID), b.Identity, "envoy")
	b.Cluster = cmp.Or(b.Identity, b.NodeID)
	token, err := readToken(f.token, f.tokenFile)
	b.Token = mesh.Secret(token)
	return b, cmp.Or(err, setServer(&b, f.server), setAddress(&b.Admin, "envoy-admin", f.admin), setAddress(&b.GatewayAddress, "gateway", f.gateway))
}

func setServer(b *mesh.Bootstrap, address string) error {
	address = strings.TrimSpace(address)
	if path, ok := socketPath(address); ok && path != "" {
		b.ServerPath = path
		return nil
	}
	host, port, _ := net.SplitHostPort(address)
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || host == "" || n == 0 {
		return fmt.Errorf("--server %q is not HOST:PORT or unix://PATH; for TLS add --ca-file", address)
	}
	b.ServerHost, b.ServerPort = strings.ToLower(host), uint16(n)
	b.ServerName = cmp.Or(b.ServerName, b.ServerHost)
	return nil
}

func setAddress(address *netip.AddrPort, flag, text string) (err error) {
	if text = strings.TrimSpace(text); text == "" {
		return nil
	}
	if *address, err = netip.ParseAddrPort(strings.Replace(strings.ToLower(text), "localhost:", "127.0.0.1:", 1)); err != nil {
		return fmt.Errorf("--%s %q is not IP:PORT, such as 127.0.0.1:8080", flag, text)
	}
	return nil
}

// completeFromCatalog only warns: a proxy must be able to start while Consul is away.
func (f *bootstrapFlags) completeFromCatalog(ctx context.Context, b *mesh.Bootstrap, warnings io.Writer) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	proxy, configs, err := f.findProxy(ctx, *b)
	if err != nil {
		fmt.Fprintf(warnings, "xds: warning: the registration was not checked for bootstrap settings: %v\n", err)
		return
	}
	b.Cluster = cmp.Or(proxy.ServiceProxy.DestinationServiceName, proxy.ServiceName)
	for _, key := range resolve.BootstrapKeysIn(configs...) {
		fmt.Fprintf(warnings, "xds: warning: %q is not applied; add it to this bootstrap by hand, or use consul connect envoy -bootstrap\n", key)
	}
}

// findProxy also returns the proxy's own config map and the one in proxy-defaults.
func (f *bootstrapFlags) findProxy(ctx context.Context, b mesh.Bootstrap) (*api.CatalogService, []map[string]any, error) {
	config, err := f.consul.config()
	if err != nil {
		return nil, nil, err
	}
	config.Token = cmp.Or(config.Token, string(b.Token))
	client, err := api.NewClient(config)
	if err != nil {
		return nil, nil, err
	}
	options := (&api.QueryOptions{Filter: "ServiceID == " + strconv.Quote(b.NodeID)}).WithContext(ctx)
	names, _, err := client.Catalog().Services(options)
	if err != nil {
		return nil, nil, err
	}
	for name := range names {
		instances, _, err := client.Catalog().Service(name, "", options)
		if err != nil {
			return nil, nil, err
		}
		for _, proxy := range instances {
			if proxy.ServiceProxy == nil || b.ConsulNode != "" && !strings.EqualFold(b.ConsulNode, proxy.Node) {
				continue
			}
			configs := []map[string]any{proxy.ServiceProxy.Config}
			defaults, _, err := client.ConfigEntries().List(api.ProxyDefaults, new(api.QueryOptions).WithContext(ctx))
			for _, entry := range defaults {
				configs = append(configs, entry.(*api.ProxyConfigEntry).Config)
			}
			return proxy, configs, err
		}
	}
	return nil, nil, fmt.Errorf("the catalog shows no service with the ID %q", b.NodeID)
}

func printYAML(w io.Writer, message proto.Message) error {
	encoded, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err == nil {
		encoded, err = yaml.JSONToYAML(plainJSON(json.RawMessage(encoded), false))
	}
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}
