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
		"demand a client certificate from this CA; Nomad's sidecars have none")
}

// configFor returns a config that follows the files as they change, or nil if none of the ports is secure.
func (f *tlsFlags) configFor(ports []xdsPort, log *slog.Logger) (*tls.Config, error) {
	if !slices.ContainsFunc(ports, func(port xdsPort) bool { return port.secure }) {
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
	if err := checkPEMFiles(f.cert, f.key, f.clientCA); err != nil {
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
	authorities, err := os.ReadFile(f.clientCA)
	if err != nil {
		return nil, fmt.Errorf("cannot use --tls-client-ca: %w", err)
	}
	config.ClientAuth = tls.RequireAndVerifyClientCert
	config.ClientCAs = x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--tls-client-ca %s holds no certificate in PEM", f.clientCA)
	}
	return config, nil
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
