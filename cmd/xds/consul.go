package main

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/pflag"
)

// consulFlags override the CONSUL_* variables that Consul's own commands read.
type consulFlags struct {
	address, token, tokenFile                string
	caFile, certFile, keyFile, tlsServerName string
}

func (f *consulFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.address, "consul-addr", "", "Consul's HTTP API: HOST:PORT, https://HOST:PORT or unix://PATH (CONSUL_HTTP_ADDR, else 127.0.0.1:8500)")
	flags.StringVar(&f.token, "consul-token", "", "ACL token for reading Consul (CONSUL_HTTP_TOKEN)")
	flags.StringVar(&f.tokenFile, "consul-token-file", "", "file that holds that token (CONSUL_HTTP_TOKEN_FILE)")
	flags.StringVar(&f.caFile, "consul-ca-file", "", "CA that signs Consul's HTTPS certificate (CONSUL_CACERT)")
	flags.StringVar(&f.certFile, "consul-client-cert", "", "client certificate for Consul (CONSUL_CLIENT_CERT)")
	flags.StringVar(&f.keyFile, "consul-client-key", "", "key of that certificate (CONSUL_CLIENT_KEY)")
	flags.StringVar(&f.tlsServerName, "consul-tls-server-name", "", "name to expect in Consul's certificate (CONSUL_TLS_SERVER_NAME)")
}

// config also leaves in f.tokenFile the file, if any, that the token came from.
func (f *consulFlags) config() (config *api.Config, err error) {
	config = api.DefaultConfig()
	address := cmp.Or(strings.TrimSpace(f.address), strings.TrimSpace(os.Getenv(api.HTTPAddrEnvName)), "127.0.0.1:8500")
	if config.Address, err = consulAddress(address); err != nil {
		return nil, err
	}
	if strings.HasPrefix(config.Address, "http://") {
		config.Scheme = "http"
	}
	token, file := f.token, f.tokenFile
	if token == "" && file == "" {
		token, file = config.Token, config.TokenFile
	}
	if config.Token, err = readToken(token, file); err != nil {
		return nil, err
	}
	// Each api.NewClient reads these again, and would put them back, untrimmed, over the token chosen here.
	config.TokenFile, f.tokenFile = "", file
	_, _ = os.Unsetenv(api.HTTPTokenEnvName), os.Unsetenv(api.HTTPTokenFileEnvName)
	tls := &config.TLSConfig
	tls.CAFile, tls.Address = cmp.Or(f.caFile, tls.CAFile), cmp.Or(f.tlsServerName, tls.Address)
	tls.CertFile, tls.KeyFile = cmp.Or(f.certFile, tls.CertFile), cmp.Or(f.keyFile, tls.KeyFile)
	return config, nil
}

func consulAddress(text string) (string, error) {
	scheme, rest, found := strings.Cut(text, "://")
	if !found {
		scheme, rest = "", text
	}
	scheme, rest = strings.ToLower(scheme), strings.TrimRight(rest, "/")
	if u, err := url.Parse("//" + rest); scheme != "unix" && (err != nil || u.Hostname() == "" || scheme != "" && scheme != "http" && scheme != "https") {
		return "", fmt.Errorf("%q is not an address of Consul; set CONSUL_HTTP_ADDR or --consul-addr to HOST:PORT, https://HOST:PORT or unix://PATH", text)
	}
	if found {
		return scheme + "://" + rest, nil
	}
	if strings.Contains(rest, "/") {
		// The client reads a path as a prefix only after a scheme.
		return "http://" + rest, nil
	}
	return rest, nil
}

// readToken prefers the file, as Consul's commands do. Editors add a newline or a byte order mark.
func readToken(token, file string) (string, error) {
	if file = strings.TrimSpace(file); file != "" {
		content, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("cannot read the token file: %w", err)
		}
		if token = strings.TrimSpace(strings.TrimPrefix(string(content), "\uFEFF")); token == "" {
			return "", fmt.Errorf("the token file %s is empty; write the token's SecretID to it", file)
		}
	}
	if token = strings.TrimSpace(token); strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return "", fmt.Errorf("the token in %s holds spaces, several lines or other characters that no token has; give the SecretID alone, as plain UTF-8",
			cmp.Or(file, "the flag or variable"))
	}
	return token, nil
}
