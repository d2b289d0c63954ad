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
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/translate"
)

type bootstrapFlags struct {
	mesh.Bootstrap
	identity  string
	services  []string
	settings  []string
	gateway   gatewayFlags
	grpc      bool
	proxyID   string
	server    string
	token     string
	tokenFile string
	admin     string
	protocol  string
	consul    consulFlags
}

func newBootstrapCommand() *cobra.Command {
	f := bootstrapFlags{protocol: "delta"}
	cmd := &cobra.Command{
		Use:   "bootstrap",
		Short: "Print a bootstrap that points Envoy or gRPC at xds",
		Long: "Print an Envoy bootstrap, in YAML, for an Envoy of your own or, with --proxy-id, " +
			"for a registered sidecar or gateway.\n" +
			"With --grpc, print the JSON for GRPC_XDS_BOOTSTRAP instead.\n" +
			"It needs no Consul agent. With --proxy-id it reads the catalog if it can, " +
			"to warn of settings that it does not apply.",
		Example: `  xds bootstrap --identity edge --services api.virtual.consul --gateway 127.0.0.1:8080 > envoy.yaml
  xds bootstrap --services '*.service.consul' --publish tags --gateway 0.0.0.0:80 --set request_timeout_ms=60s
  xds bootstrap --grpc --identity web --token-file web.token --certs-dir /run/web/certs > grpc.json
  xds bootstrap --proxy-id web-sidecar-proxy --token-file web.token --server unix:///run/xds.sock > envoy.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *bootstrapFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.identity, "identity", "", "mesh service that an Envoy of your own, or a gRPC app, acts as")
	flags.StringSliceVar(&f.services, "services", nil,
		"clusters that it gets, such as api.virtual.consul or '*.service.consul' (default: all)")
	f.gateway.register(flags)
	flags.StringSliceVar(&f.settings, "set", nil,
		"[SERVICE:]KEY=VALUE, for a timeout, a balancer, limits or health checks, such as retries=3; may repeat")
	flags.BoolVar(&f.grpc, "grpc", false, "print the bootstrap of a gRPC app with no proxy")
	flags.StringVar(&f.CertsDir, "certs-dir", "", "folder that xds certs keeps, as that app will find it")
	flags.StringVar(&f.NodeID, "node-id", "", "its name in logs (default: the identity, else envoy or grpc)")
	flags.StringVar(&f.proxyID, "proxy-id", "", "service ID of a registered sidecar or gateway")
	flags.StringVar(&f.ConsulNode, "node-name", "", "Consul node of that proxy, where several nodes use the ID")
	flags.StringVar(&f.server, "server", defaultListen, "address of xds: HOST:PORT or unix://PATH")
	flags.StringVar(&f.token, "token", "", "ACL token that the client presents; it is written into the output")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token")
	registerServerTLS(flags, &f.Bootstrap)
	flags.StringVar(&f.admin, "envoy-admin", "127.0.0.1:19000", "IP:PORT of Envoy's admin interface; empty for none")
	choiceVar(flags, &f.protocol, "protocol", "xDS variant: delta, or state of the world", "delta", "sotw")
	f.consul.register(flags)
}

func (f *bootstrapFlags) run(cmd *cobra.Command) error {
	b, err := f.bootstrap(cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	tokenInEnvironment := os.Getenv(api.HTTPTokenEnvName) != "" || os.Getenv(api.HTTPTokenFileEnvName) != ""
	if b.Token == "" && tokenInEnvironment {
		fmt.Fprintln(cmd.ErrOrStderr(), "xds: warning: the bootstrap has no token, "+
			"since CONSUL_HTTP_TOKEN is not copied into it; pass --token or --token-file")
	}
	if f.grpc {
		_, err := cmd.OutOrStdout().Write(safeJSON(translate.GRPCBootstrap(b)))
		return err
	}
	if b.Own == nil {
		f.completeFromCatalog(cmd.Context(), &b, cmd.ErrOrStderr())
	}
	return printYAML(cmd.OutOrStdout(), translate.Bootstrap(b))
}

// bootstrap returns all that the flags alone decide.
func (f *bootstrapFlags) bootstrap(warnings io.Writer) (mesh.Bootstrap, error) {
	f.proxyID = strings.TrimSpace(f.proxyID)
	f.identity = strings.TrimSpace(f.identity)
	f.services = trimmed(f.services)
	f.settings = trimmed(f.settings)
	f.CertsDir = strings.TrimSpace(f.CertsDir)
	b := f.Bootstrap
	b.StateOfTheWorld = f.protocol == "sotw"
	if err := cmp.Or(f.check(), checkIdentity(f.identity), checkServerTLS(b)); err != nil {
		return b, err
	}
	if f.proxyID == "" {
		if err := f.addMetadata(&b, warnings); err != nil {
			return b, err
		}
	}
	nameless := "envoy"
	if f.grpc {
		nameless = "grpc"
	}
	b.NodeID = cmp.Or(f.proxyID, strings.TrimSpace(b.NodeID), f.identity, nameless)
	b.Cluster = cmp.Or(f.identity, b.NodeID)
	token, err := readToken(f.token, f.tokenFile)
	if err != nil {
		return b, err
	}
	b.Token = mesh.Secret(token)
	if err := setServer(&b, f.server); err != nil {
		return b, err
	}
	b.Admin, err = parseListenAddress("envoy-admin", f.admin)
	if err == nil && isTaken(b.Admin, b.Listeners) {
		err = fmt.Errorf("a listener has Envoy's admin address %s; change it, or --envoy-admin", b.Admin)
	}
	return b, err
}

// check refuses flags that do not go together.
func (f *bootstrapFlags) check() error {
	hasEnvoyFlags := len(f.services) > 0 || f.gateway.isSet()
	hasOwnFlags := f.identity != "" || f.NodeID != "" || len(f.settings) > 0 || hasEnvoyFlags
	texts := slices.Concat(f.services, f.settings, f.gateway.forwards, f.gateway.certFiles, f.gateway.keyFiles)
	switch {
	case f.grpc && (hasEnvoyFlags || f.proxyID != ""):
		return errors.New("a gRPC app asks for what it dials; leave out --proxy-id, --services and the gateway's flags")
	case f.grpc && f.ServerName != "":
		return errors.New("gRPC expects the host of --server in the certificate; leave out --tls-server-name")
	case f.grpc && (f.identity == "") != (f.CertsDir == ""):
		return errors.New("with --grpc, --identity and --certs-dir go together; give the --dir of xds certs")
	case !f.grpc && f.CertsDir != "":
		return errors.New("--certs-dir needs --grpc; Envoy gets its certificate from the server")
	case f.proxyID != "" && hasOwnFlags:
		return errors.New("--proxy-id takes its settings from Consul; " +
			"leave out --identity, --services, --set, --node-id and the gateway's flags")
	case f.proxyID == "" && f.ConsulNode != "":
		return errors.New("--node-name needs --proxy-id")
	case !utf8.ValidString(strings.Join(texts, "") + f.ConsulNode):
		return errors.New("a flag holds text that is not UTF-8")
	}
	return nil
}

// addMetadata makes the bootstrap that of a client with no registration.
func (f *bootstrapFlags) addMetadata(b *mesh.Bootstrap, warnings io.Writer) error {
	b.Own = map[string]any{}
	if f.identity != "" {
		b.Own["identity"] = f.identity
	}
	for _, service := range f.services {
		appendTo(b.Own, "services", service)
	}
	for _, text := range rejoinValues(f.settings) {
		if err := cmp.Or(applySetting(b.Own, text), checkColon(text)); err != nil {
			return err
		}
	}
	if err := f.gateway.addTo(b); err != nil {
		return err
	}
	return checkMetadata(b.Own, warnings)
}

// registerServerTLS adds the flags for Envoy's TLS to xds.
func registerServerTLS(flags *pflag.FlagSet, b *mesh.Bootstrap) {
	flags.StringVar(&b.CAFile, "ca-file", "", "CA of the server's certificate, as the client will find it; turns on TLS")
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
