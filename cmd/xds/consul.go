package main

import (
	"cmp"
	"os"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/pflag"
)

// consulFlags override the CONSUL_* variables that Consul's own commands read.
type consulFlags struct {
	address       string
	token         string
	tokenFile     string
	caFile        string
	certFile      string
	keyFile       string
	tlsServerName string
}

func (f *consulFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.address, "consul-addr", "",
		"Consul's HTTP API: HOST:PORT, https://HOST:PORT or unix://PATH (CONSUL_HTTP_ADDR, else 127.0.0.1:8500)")
	flags.StringVar(&f.token, "consul-token", "", "ACL token for reading Consul (CONSUL_HTTP_TOKEN)")
	flags.StringVar(&f.tokenFile, "consul-token-file", "", "file that holds that token (CONSUL_HTTP_TOKEN_FILE)")
	flags.StringVar(&f.caFile, "consul-ca-file", "", "CA that signs Consul's HTTPS certificate (CONSUL_CACERT)")
	flags.StringVar(&f.certFile, "consul-client-cert", "", "client certificate for Consul (CONSUL_CLIENT_CERT)")
	flags.StringVar(&f.keyFile, "consul-client-key", "", "key of that certificate (CONSUL_CLIENT_KEY)")
	flags.StringVar(&f.tlsServerName, "consul-tls-server-name", "",
		"name to expect in Consul's certificate (CONSUL_TLS_SERVER_NAME)")
}

// config returns the settings of Consul's client. It also leaves in f.tokenFile the file, if any, that the token came
// from.
func (f *consulFlags) config() (config *api.Config, err error) {
	config = api.DefaultConfig()
	address := cmp.Or(
		strings.TrimSpace(f.address),
		strings.TrimSpace(os.Getenv(api.HTTPAddrEnvName)),
		"127.0.0.1:8500",
	)
	if err := checkPort("CONSUL_HTTP_ADDR or --consul-addr", address); err != nil {
		return nil, err
	}
	config.Address, err = consulAddress(address)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(config.Address, "http://") {
		config.Scheme = "http"
	}
	if err := f.setToken(config); err != nil {
		return nil, err
	}
	tls := &config.TLSConfig
	tls.CAFile = cmp.Or(f.caFile, tls.CAFile)
	tls.Address = cmp.Or(f.tlsServerName, tls.Address)
	tls.CertFile = cmp.Or(f.certFile, tls.CertFile)
	tls.KeyFile = cmp.Or(f.keyFile, tls.KeyFile)
	return config, checkPEMFiles(tls.CAFile, tls.CertFile, tls.KeyFile)
}

// setToken gives config the token of the flags, or else that of Consul's variables, in its clean form.
func (f *consulFlags) setToken(config *api.Config) (err error) {
	token := f.token
	if token == "" && f.tokenFile == "" {
		token = config.Token
		f.tokenFile = config.TokenFile
	}
	config.Token, err = readToken(token, f.tokenFile)
	if err != nil {
		return err
	}
	// Each api.NewClient reads these again, and would put them back, untrimmed, over the token chosen here.
	config.TokenFile = ""
	_ = os.Unsetenv(api.HTTPTokenEnvName)
	_ = os.Unsetenv(api.HTTPTokenFileEnvName)
	return nil
}
