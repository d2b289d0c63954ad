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

// tlsFlags name the files of the tls:// listeners.
type tlsFlags struct {
	cert     string
	key      string
	clientCA string
}

func (f *tlsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.cert, "tls-cert", "", "certificate for the tls:// listeners; read again when it changes")
	flags.StringVar(&f.key, "tls-key", "", "key of that certificate")
	flags.StringVar(&f.clientCA, "tls-client-ca", "",
		"demand a client certificate from this CA for xDS; Nomad's sidecars have none")
}

// configFor returns a config that follows the files as they change, or nil if none of the ports is secure.
func (f *tlsFlags) configFor(ports []port, log *slog.Logger) (*tls.Config, error) {
	if !slices.ContainsFunc(ports, func(p port) bool { return p.secure }) {
		if *f != (tlsFlags{}) {
			return nil, errors.New("no listener uses the --tls-* files; write one as --listen tls://HOST:PORT")
		}
		return nil, nil
	}
	if f.cert == "" || f.key == "" {
		return nil, errors.New("a tls:// listener needs --tls-cert and --tls-key")
	}
	current, err := reloading(log, "TLS files", f.load)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current(), nil },
	}, nil
}

func (f *tlsFlags) load() (*tls.Config, error) {
	if err := checkPEMFiles(f.cert, f.key); err != nil {
		return nil, err
	}
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("cannot use --tls-cert and --tls-key: %w", err)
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
