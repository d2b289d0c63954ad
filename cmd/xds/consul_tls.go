package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc/credentials"

	"github.com/xds/xds/internal/identity"
)

// consulTLS gives the config for a new connection to Consul, from what its files hold now.
type consulTLS func() *tls.Config

func followConsulTLS(files *reloader, whose string, settings api.TLSConfig) (consulTLS, error) {
	return follow(files, "TLS files for "+whose, func() (*tls.Config, error) {
		if err := checkPEMFiles(settings.CAFile, settings.CertFile, settings.KeyFile); err != nil {
			return nil, err
		}
		config, err := api.SetupTLSConfig(&settings)
		if err != nil {
			return nil, fmt.Errorf("cannot use the TLS files for %s: %w", whose, err)
		}
		return config, nil
	})
}

// secure makes a transport use it. Its own TLSClientConfig cannot be replaced while it is in use.
func (current consulTLS) secure(transport *http.Transport) {
	// Consul's client would otherwise read the files once more, and one may be a pipe.
	transport.TLSClientConfig = current().Clone()
	transport.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		plain, err := transport.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		host, _, _ := net.SplitHostPort(address) // it has just been dialled
		config := current().Clone()
		config.ServerName = cmp.Or(config.ServerName, host)
		config.NextProtos = []string{"h2", "http/1.1"}
		conn := tls.Client(plain, config)
		ctx, cancel := context.WithTimeout(ctx, transport.TLSHandshakeTimeout)
		defer cancel()
		if err := conn.HandshakeContext(ctx); err != nil {
			_ = plain.Close()
			return nil, err
		}
		return conn, nil
	}
}

func (current consulTLS) credentials() credentials.TransportCredentials {
	return currentCredentials{TransportCredentials: identity.TLSCredentials(current()), config: current}
}

// currentCredentials take the config anew for each connection.
type currentCredentials struct {
	credentials.TransportCredentials
	config consulTLS
}

func (c currentCredentials) ClientHandshake(
	ctx context.Context, authority string, conn net.Conn,
) (net.Conn, credentials.AuthInfo, error) {
	return identity.TLSCredentials(c.config()).ClientHandshake(ctx, authority, conn)
}

func (c currentCredentials) Clone() credentials.TransportCredentials { return c }
