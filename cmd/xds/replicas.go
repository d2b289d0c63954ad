package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/fleet"
)

// replicaFlags lead to the admin ports of the other servers.
type replicaFlags struct {
	replicas []string
	ca       string
	name     string
}

func (f *replicaFlags) register(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.replicas, "replicas", nil,
		"admin ports of the other servers, for diagnosis: HOST:PORT, unix://PATH or consul:SERVICE; may repeat")
	flags.StringVar(&f.ca, "replica-ca", "",
		"CA that signed their certificates; read again when it changes. Without it, only loopback is asked")
	flags.StringVar(&f.name, "replica-name", "", "name that each of those certificates must have")
}

// fleet returns nil if there are no replicas.
func (f *replicaFlags) fleet(files *reloader) (*fleet.Fleet, error) {
	replicas := trimmed(f.replicas)
	f.ca, f.name = strings.TrimSpace(f.ca), strings.TrimSpace(f.name)
	switch {
	case len(replicas) == 0 && f.ca+f.name != "":
		return nil, errors.New("--replica-ca and --replica-name are for the servers that --replicas names, and it is empty")
	case len(replicas) == 0:
		return nil, nil
	case (f.ca == "") != (f.name == ""):
		return nil, errors.New("--replica-ca and --replica-name go together, since a CA signs for other servers too")
	}
	config, err := f.tlsConfig(files)
	if err != nil {
		return nil, err
	}
	found, err := fleet.New(replicas, config)
	if err != nil {
		return nil, fmt.Errorf("--replicas %w", err)
	}
	return found, nil
}

// tlsConfig returns nil if there is no CA. The config stays the same one until the CA changes.
func (f *replicaFlags) tlsConfig(files *reloader) (func() *tls.Config, error) {
	if f.ca == "" {
		return nil, nil
	}
	config := &tls.Config{}
	return follow(files, "CA of the replicas", func() (*tls.Config, error) {
		authorities, err := readAuthorities("--replica-ca", f.ca)
		if err == nil && !authorities.Equal(config.RootCAs) {
			config = &tls.Config{RootCAs: authorities, ServerName: f.name}
		}
		return config, err
	})
}
