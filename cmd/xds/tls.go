package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
)

// tlsFlags name the files of the tls:// ports.
type tlsFlags struct {
	xds tlsFiles
	// admin has no clientCA, since browsers and replicas present a token.
	admin tlsFiles
}

type tlsFiles struct {
	// flag starts the names of their flags.
	flag     string
	cert     string
	key      string
	clientCA string
}

func (f *tlsFlags) register(flags *pflag.FlagSet) {
	f.xds.flag, f.admin.flag = "--tls", "--admin"
	flags.StringVar(&f.xds.cert, "tls-cert", "", "certificate for the tls:// listeners; read again when it changes")
	flags.StringVar(&f.xds.key, "tls-key", "", "key of that certificate")
	flags.StringVar(&f.xds.clientCA, "tls-client-ca", "",
		"demand a client certificate from this CA for xDS; Nomad's sidecars have none")
	flags.StringVar(&f.admin.cert, "admin-cert", "",
		"certificate for tls:// in --admin and --metrics-addr (default: --tls-cert)")
	flags.StringVar(&f.admin.key, "admin-key", "", "key of that certificate")
}

// serverTLS gives the config of a port, from what its files hold now.
type serverTLS func() *tls.Config

func (current serverTLS) forListener() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current(), nil }}
}

// configsFor returns nil for a kind of which no port is secure.
func (f *tlsFlags) configsFor(all ports, files *reloader) (forXDS, forHTTP serverTLS, err error) {
	xdsNeeds, httpNeeds := all.of(listenFlag).anySecure(), all.of(adminFlag, metricsFlag).anySecure()
	admin, unused := f.admin, f.xds
	if admin.cert+admin.key == "" && httpNeeds {
		admin = tlsFiles{flag: f.xds.flag, cert: f.xds.cert, key: f.xds.key}
		unused.cert, unused.key = "", ""
	}
	switch {
	case !xdsNeeds && unused.cert+unused.key+unused.clientCA != "":
		return nil, nil, errors.New("no listener uses the --tls-* files; write one as --listen tls://HOST:PORT")
	case !httpNeeds && admin.cert+admin.key != "":
		return nil, nil, errors.New("no port uses --admin-cert and --admin-key; write one as --admin tls://HOST:PORT")
	case xdsNeeds:
		forXDS, err = f.xds.config(files)
	}
	if httpNeeds && err == nil {
		forHTTP, err = admin.config(files)
	}
	return forXDS, forHTTP, err
}

func (f tlsFiles) config(files *reloader) (serverTLS, error) {
	if f.cert == "" || f.key == "" {
		return nil, fmt.Errorf("a tls:// listener needs %s-cert and %[1]s-key", f.flag)
	}
	return follow(files, "TLS files", f.load)
}

func (f tlsFiles) load() (*tls.Config, error) {
	if err := checkPEMFiles(f.cert, f.key); err != nil {
		return nil, err
	}
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s-cert and %[1]s-key: %w", f.flag, err)
	}
	// Envoy offers TLS 1.2 at most by default.
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if f.clientCA == "" {
		return config, nil
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.ClientCAs, err = readAuthorities("--tls-client-ca", f.clientCA)
	return config, err
}

func readAuthorities(flag, path string) (*x509.CertPool, error) {
	if err := checkPEMFiles(path); err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", flag, err)
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(content) {
		return nil, fmt.Errorf("%s %s holds no certificate in PEM", flag, path)
	}
	return authorities, nil
}
