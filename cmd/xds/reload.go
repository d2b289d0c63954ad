package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/spf13/pflag"
)

const reloadEvery = time.Second

// reloading returns a function that gives what load does, reading again at most once a second. While files are half
// written or wrong, the last good value stays.
func reloading[T any](log *slog.Logger, what string, load func() (T, error)) (func() T, error) {
	value, err := load()
	var mu sync.Mutex
	loaded, failing := time.Now(), false
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loaded) < reloadEvery {
			return value
		}
		next, err := load()
		if err == nil {
			value = next
		} else if !failing {
			log.Warn("keeping the last "+what, "error", err)
		}
		loaded, failing = time.Now(), err != nil
		return value
	}, err
}

type tlsFlags struct{ cert, key, clientCA string }

func (f *tlsFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.cert, "tls-cert", "", "certificate for the tls:// listeners; read again when it changes")
	flags.StringVar(&f.key, "tls-key", "", "key of that certificate")
	flags.StringVar(&f.clientCA, "tls-client-ca", "", "demand a client certificate from this CA; Nomad's sidecars have none")
}

func (f *tlsFlags) config(log *slog.Logger) (*tls.Config, error) {
	if f.cert == "" || f.key == "" {
		return nil, errors.New("a tls:// listener needs --tls-cert and --tls-key")
	}
	current, err := reloading(log, "TLS files", f.load)
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return current(), nil }}, err
}

func (f *tlsFlags) load() (*tls.Config, error) {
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
	config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
	if !config.ClientCAs.AppendCertsFromPEM(authorities) {
		return nil, fmt.Errorf("--tls-client-ca %s holds no certificate in PEM", f.clientCA)
	}
	return config, nil
}
