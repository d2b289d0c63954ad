package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"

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

// configsFor returns configs that follow the files as they change. Each is nil if none of its ports is secure.
func (f *tlsFlags) configsFor(xdsPorts, httpPorts []port, log *slog.Logger) (forXDS, forHTTP *tls.Config, err error) {
	isSecure := func(p port) bool { return p.secure }
	xdsNeeds, httpNeeds := slices.ContainsFunc(xdsPorts, isSecure), slices.ContainsFunc(httpPorts, isSecure)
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
		forXDS, err = f.xds.config(log)
	}
	if httpNeeds && err == nil {
		forHTTP, err = admin.config(log)
	}
	return forXDS, forHTTP, err
}

func (f tlsFiles) config(log *slog.Logger) (*tls.Config, error) {
	if f.cert == "" || f.key == "" {
		return nil, fmt.Errorf("a tls:// listener needs %s-cert and %[1]s-key", f.flag)
	}
	current, err := reloading(log, "TLS files", f.load)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current(), nil },
	}, nil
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

// maxPEMBytes holds a system's whole bundle of CAs many times over.
const maxPEMBytes = 16 << 20

// checkPEMFiles refuses the files that a library would read until memory runs out. Other faults are left to it.
func checkPEMFiles(paths ...string) error {
	for _, path := range paths {
		info, err := os.Stat(path)
		if err == nil && (info.Mode()&os.ModeDevice != 0 || info.Size() > maxPEMBytes) {
			return fmt.Errorf("%s is a device or holds over %d MiB; name a file with a certificate or key in PEM",
				path, maxPEMBytes>>20)
		}
	}
	return nil
}
