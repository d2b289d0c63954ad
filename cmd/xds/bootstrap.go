package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/translate"
)

type bootstrapFlags struct {
	mesh.Bootstrap
	proxyID   string
	server    string
	token     string
	tokenFile string
	admin     string
	gateway   string
	protocol  string
	consul    consulFlags
}

func newBootstrapCommand() *cobra.Command {
	f := bootstrapFlags{protocol: "delta"}
	cmd := &cobra.Command{
		Use:   "bootstrap",
		Short: "Print an Envoy bootstrap that points at xds",
		Long: "Print an Envoy bootstrap, in YAML, for an Envoy of your own or, with --proxy-id, " +
			"for a registered sidecar or gateway.\n" +
			"It needs no Consul agent. With --proxy-id it reads the catalog if it can, " +
			"to warn of settings that it does not apply.",
		Example: `  xds bootstrap --identity edge --services api.virtual.consul --gateway 127.0.0.1:8080 > envoy.yaml
  xds bootstrap --proxy-id web-sidecar-proxy --token-file web.token --server unix:///run/xds.sock > envoy.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *bootstrapFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.Identity, "identity", "", "mesh service that an Envoy of your own acts as")
	flags.StringSliceVar(&f.Services, "services", nil,
		"clusters that it gets, such as api.virtual.consul or '*.service.consul' (default: all)")
	flags.StringVar(&f.gateway, "gateway", "", "IP:PORT of an HTTP listener that routes to those services by Host")
	flags.StringVar(&f.NodeID, "node-id", "", "its name in logs (default: the identity, else envoy)")
	flags.StringVar(&f.proxyID, "proxy-id", "", "service ID of a registered sidecar or gateway")
	flags.StringVar(&f.ConsulNode, "node-name", "", "Consul node of that proxy, where several nodes use the ID")
	flags.StringVar(&f.server, "server", defaultListen, "address of xds: HOST:PORT or unix://PATH")
	flags.StringVar(&f.token, "token", "", "ACL token that Envoy presents; it is written into the output")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token")
	registerServerTLS(flags, &f.Bootstrap)
	flags.StringVar(&f.admin, "envoy-admin", "127.0.0.1:19000", "IP:PORT of Envoy's admin interface; empty for none")
	choiceVar(flags, &f.protocol, "protocol", "xDS variant: delta, or state of the world", "delta", "sotw")
	f.consul.register(flags)
}

func (f *bootstrapFlags) run(cmd *cobra.Command) error {
	b, err := f.bootstrap()
	if err != nil {
		return err
	}
	tokenInEnvironment := os.Getenv(api.HTTPTokenEnvName) != "" || os.Getenv(api.HTTPTokenFileEnvName) != ""
	if b.Token == "" && tokenInEnvironment {
		fmt.Fprintln(cmd.ErrOrStderr(), "xds: warning: the bootstrap has no token, "+
			"since CONSUL_HTTP_TOKEN is not copied into it; pass --token or --token-file")
	}
	if !b.Own {
		f.completeFromCatalog(cmd.Context(), &b, cmd.ErrOrStderr())
	}
	return printYAML(cmd.OutOrStdout(), translate.Bootstrap(b))
}

// bootstrap returns all that the flags alone decide.
func (f *bootstrapFlags) bootstrap() (mesh.Bootstrap, error) {
	b := f.Bootstrap
	proxyID := strings.TrimSpace(f.proxyID)
	b.Own = proxyID == ""
	b.Identity = strings.TrimSpace(b.Identity)
	b.Services = trimmed(b.Services)
	b.StateOfTheWorld = f.protocol == "sotw"
	if err := f.check(b); err != nil {
		return b, err
	}
	b.NodeID = cmp.Or(proxyID, strings.TrimSpace(b.NodeID), b.Identity, "envoy")
	b.Cluster = cmp.Or(b.Identity, b.NodeID)
	token, err := readToken(f.token, f.tokenFile)
	if err != nil {
		return b, err
	}
	b.Token = mesh.Secret(token)
	if err := setServer(&b, f.server); err != nil {
		return b, err
	}
	b.Admin, err = parseListenAddress("envoy-admin", f.admin)
	if err != nil {
		return b, err
	}
	b.GatewayAddress, err = parseListenAddress("gateway", f.gateway)
	return b, err
}

// check refuses flags that do not go together, and patterns that are wrong.
func (f *bootstrapFlags) check(b mesh.Bootstrap) error {
	hasOwnEnvoyFlags := b.Identity != "" || len(b.Services) > 0 || f.gateway != "" || b.NodeID != ""
	switch {
	case !b.Own && hasOwnEnvoyFlags:
		return errors.New("--proxy-id takes its settings from Consul; " +
			"leave out --identity, --services, --gateway and --node-id")
	case b.Own && b.ConsulNode != "":
		return errors.New("--node-name needs --proxy-id")
	case f.gateway != "" && len(b.Services) == 0:
		return errors.New("--gateway publishes only what --services names; add --services")
	case len(b.Identity) > mesh.MaxNameBytes:
		return fmt.Errorf("--identity has %d bytes; a service's name may have %d", len(b.Identity), mesh.MaxNameBytes)
	}
	if err := checkServerTLS(b); err != nil {
		return err
	}
	problems := resolve.CheckPatterns(b.Identity, b.Services)
	if len(problems) > 0 {
		return fmt.Errorf("%s: %s; %s", problems[0].Subject, problems[0].Cause, problems[0].Fix)
	}
	return nil
}

// registerServerTLS adds the flags for Envoy's TLS to xds.
func registerServerTLS(flags *pflag.FlagSet, b *mesh.Bootstrap) {
	flags.StringVar(&b.CAFile, "ca-file", "", "CA of the server's certificate, as Envoy will find it; turns on TLS")
	flags.StringVar(&b.ServerName, "tls-server-name", "",
		"name to expect in that certificate (default: the server's host)")
	flags.StringVar(&b.CertFile, "client-cert", "", "client certificate for the server")
	flags.StringVar(&b.KeyFile, "client-key", "", "key of that certificate")
}

func checkServerTLS(b mesh.Bootstrap) error {
	lacksCA := b.CAFile == "" && (b.ServerName != "" || b.CertFile != "")
	halfAKeyPair := (b.CertFile == "") != (b.KeyFile == "")
	if lacksCA || halfAKeyPair {
		return errors.New("TLS needs --ca-file, and a client certificate needs both --client-cert and --client-key")
	}
	return nil
}

// setServer fills in where Envoy finds xds.
func setServer(b *mesh.Bootstrap, address string) error {
	address = strings.TrimSpace(address)
	path, isSocket := socketPath(address)
	if isSocket && path != "" {
		b.ServerPath = path
		return nil
	}
	if err := checkPort("--server", address); err != nil {
		return err
	}
	host, port, _ := net.SplitHostPort(address)
	n, err := strconv.ParseUint(port, 10, 16)
	if err != nil || host == "" || n == 0 {
		return fmt.Errorf("--server %q is not HOST:PORT or unix://PATH; for TLS add --ca-file", address)
	}
	b.ServerHost = strings.ToLower(host)
	b.ServerPort = uint16(n)
	b.ServerName = cmp.Or(b.ServerName, b.ServerHost)
	return nil
}

// parseListenAddress reads the IP:PORT of a flag, where localhost counts as an IP. Empty text gives the zero address.
func parseListenAddress(flag, text string) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return netip.AddrPort{}, nil
	}
	address, err := netip.ParseAddrPort(strings.Replace(strings.ToLower(text), "localhost:", "127.0.0.1:", 1))
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("--%s %q is not IP:PORT with a port up to 65535, such as 127.0.0.1:8080",
			flag, text)
	}
	return address, nil
}

func printYAML(w io.Writer, message proto.Message) error {
	asJSON, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(message)
	if err != nil {
		return err
	}
	asYAML, err := yaml.JSONToYAML(safeJSON(json.RawMessage(asJSON)))
	if err != nil {
		return err
	}
	_, err = w.Write(asYAML)
	return err
}
