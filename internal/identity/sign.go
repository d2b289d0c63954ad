package identity

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/consul/proto-public/pbconnectca"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	experimental "google.golang.org/grpc/experimental/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/mesh"
)

// signTimeout leaves time for the next server when one drops our packets.
const signTimeout = 2 * time.Second

// signWithHosts has a server sign a key of our own making. The agent's leaf endpoint takes no DNS names.
func (a *Authority) signWithHosts(ctx context.Context, signers chan struct{}, key leafKey) (leaf mesh.Leaf, err error) {
	request, privateKey, err := newSigningRequest(key.id, strings.Split(key.hosts, "\n"))
	if err != nil {
		return leaf, err
	}
	err = ask(ctx, signers, key.token.secret, func(options *api.QueryOptions) error {
		addresses, err := a.signingAddresses(options.Context())
		for _, address := range addresses {
			var cert string
			if cert, err = a.sign(options, address, request); err == nil {
				leaf = mesh.Leaf{CertPEM: cert, KeyPEM: privateKey}
				return nil
			}
			err = fmt.Errorf("signing at %s: %s", address, status.Convert(err).Message())
		}
		return err
	})
	return leaf, err
}

func newSigningRequest(id string, hosts []string) (request string, key mesh.Secret, err error) {
	uri, err := url.Parse(id)
	if err != nil {
		return "", "", err
	}
	template := &x509.CertificateRequest{URIs: []*url.URL{uri}}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return "", "", err
	}
	requestDER, requestErr := x509.CreateCertificateRequest(rand.Reader, template, private)
	keyDER, keyErr := x509.MarshalECPrivateKey(private)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	return encode("CERTIFICATE REQUEST", requestDER), mesh.Secret(encode("EC PRIVATE KEY", keyDER)), errors.Join(requestErr, keyErr)
}

// signingAddresses finds the servers' gRPC ports. A proxy's token goes there, so a catalog entry counts only if it is
// a Raft peer, and a plain port only if we speak plainly to Consul anyway.
func (a *Authority) signingAddresses(ctx context.Context) (addresses []string, err error) {
	if a.options.SigningAddress != "" {
		return []string{a.options.SigningAddress}, nil
	}
	options := new(api.QueryOptions).WithContext(ctx)
	peers, peersErr := a.consul.client.Status().PeersWithQueryOptions(options)
	servers, _, serversErr := a.consul.client.Catalog().Service("consul", "", options)
	if err := errors.Join(peersErr, serversErr); err != nil {
		return nil, err
	}
	agent, _, _ := net.SplitHostPort(a.consul.config.Address)
	for _, server := range servers {
		if !slices.Contains(peers, net.JoinHostPort(server.Address, fmt.Sprint(server.ServicePort))) {
			continue
		}
		// By default a server binds gRPC to loopback, which is of use if our agent is that server.
		for _, host := range []string{cmp.Or(agent, "127.0.0.1"), server.Address} {
			if port := server.ServiceMeta["grpc_tls_port"]; port != "" {
				addresses = append(addresses, "https://"+net.JoinHostPort(host, port))
			}
			if port := server.ServiceMeta["grpc_port"]; port != "" && a.consul.config.Scheme != "https" {
				addresses = append(addresses, net.JoinHostPort(host, port))
			}
		}
	}
	return addresses, errors.New("no Consul server shows a gRPC port that xds may use")
}

// ConsulCredentials are for Consul's gRPC port with TLS. Consul 1.14 negotiates no ALPN there, which gRPC's usual
// credentials insist on. They verify certificates all the same.
func ConsulCredentials(settings api.TLSConfig) (credentials.TransportCredentials, error) {
	config, err := api.SetupTLSConfig(&settings)
	if err != nil {
		return nil, err
	}
	return experimental.NewTLSWithALPNDisabled(config), nil
}

func (a *Authority) sign(options *api.QueryOptions, address, request string) (string, error) {
	security := insecure.NewCredentials()
	address, secure := strings.CutPrefix(strings.TrimPrefix(address, "http://"), "https://")
	if secure {
		var err error
		if security, err = ConsulCredentials(a.consul.config.TLSConfig); err != nil {
			return "", err
		}
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(options.Context(), "x-consul-token", options.Token), signTimeout)
	defer cancel()
	signed, err := pbconnectca.NewConnectCAServiceClient(conn).Sign(ctx, &pbconnectca.SignRequest{Csr: request})
	return signed.GetCertPem(), err
}
