package identity

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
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
	"golang.org/x/sync/semaphore"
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

// serverSigner has Consul's servers sign keys of our own making, over gRPC. The agent's leaf endpoint takes no DNS
// names, and makes no leaf for a mesh gateway.
type serverSigner struct {
	config *api.Config
	client *api.Client
	// address is Options.SigningAddress.
	address string
}

// newLeaf returns a new leaf from the first server that signs it.
func (s *serverSigner) newLeaf(ctx context.Context, slots *semaphore.Weighted, key leafKey) (mesh.Leaf, error) {
	var leaf mesh.Leaf
	request, privateKey, err := newSigningRequest(key.spiffeID, strings.Fields(key.hosts))
	if err != nil {
		return leaf, err
	}
	err = ask(ctx, slots, key.token.secret, func(options *api.QueryOptions) error {
		addresses, serverName, err := s.addresses(options.Context())
		if err != nil {
			return err
		}
		for _, address := range addresses {
			var cert string
			cert, err = s.sign(options, address, s.config.TLSConfig.Address, request)
			// gRPC keeps only the text of a failed verification.
			if serverName != "" && strings.Contains(status.Convert(err).Message(), "x509:") {
				cert, err = s.sign(options, address, serverName, request)
			}
			if err == nil {
				leaf = mesh.Leaf{CertPEM: cert, KeyPEM: privateKey}
				return nil
			}
			err = fmt.Errorf("signing at %s: %s", address, status.Convert(err).Message())
		}
		return err
	})
	return leaf, err
}

// newSigningRequest returns a new private key and the request for its certificate, in PEM.
func newSigningRequest(id string, hosts []string) (request string, key mesh.Secret, err error) {
	uri, err := url.Parse(id)
	if err != nil {
		return "", "", err
	}
	template := &x509.CertificateRequest{URIs: []*url.URL{uri}}
	for _, host := range hosts {
		ip := net.ParseIP(host)
		if ip != nil {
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
	if err := errors.Join(requestErr, keyErr); err != nil {
		return "", "", err
	}
	return encodePEM("CERTIFICATE REQUEST", requestDER), mesh.Secret(encodePEM("EC PRIVATE KEY", keyDER)), nil
}

func encodePEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// addresses finds the servers' gRPC ports, at least one. A proxy's token goes there, so a catalog entry counts only if
// it is a Raft peer, and a plain port only if we speak plainly to Consul anyway.
//
// It also returns the name that Consul demands of its servers' certificates, which often lack their addresses.
func (s *serverSigner) addresses(ctx context.Context) (addresses []string, serverName string, err error) {
	if s.address != "" {
		return []string{s.address}, "", nil
	}
	options := new(api.QueryOptions).WithContext(ctx)
	peers, peersErr := s.client.Status().PeersWithQueryOptions(options)
	servers, _, serversErr := s.client.Catalog().Service("consul", "", options)
	if err := errors.Join(peersErr, serversErr); err != nil {
		return nil, "", err
	}
	agent, _, _ := net.SplitHostPort(s.config.Address)
	for _, server := range servers {
		if !slices.Contains(peers, net.JoinHostPort(server.Address, fmt.Sprint(server.ServicePort))) {
			continue
		}
		serverName = "server." + server.Datacenter + ".consul"
		tlsPort := server.ServiceMeta["grpc_tls_port"]
		plainPort := server.ServiceMeta["grpc_port"]
		// By default a server binds gRPC to loopback, which is of use if our agent is that server.
		for _, host := range []string{cmp.Or(agent, "127.0.0.1"), server.Address} {
			if tlsPort != "" {
				addresses = append(addresses, "https://"+net.JoinHostPort(host, tlsPort))
			}
			if plainPort != "" && s.config.Scheme != "https" {
				addresses = append(addresses, net.JoinHostPort(host, plainPort))
			}
		}
	}
	if len(addresses) == 0 {
		return nil, "", errors.New("no Consul server shows a gRPC port that xds may use")
	}
	return addresses, serverName, nil
}

// ConsulCredentials reads the files of TLSCredentials.
func ConsulCredentials(settings api.TLSConfig) (credentials.TransportCredentials, error) {
	config, err := api.SetupTLSConfig(&settings)
	if err != nil {
		return nil, err
	}
	return TLSCredentials(config), nil
}

// TLSCredentials are for Consul's gRPC port with TLS. Consul 1.14 negotiates no ALPN there, which gRPC's usual
// credentials insist on. They verify certificates all the same.
func TLSCredentials(config *tls.Config) credentials.TransportCredentials {
	return experimental.NewTLSWithALPNDisabled(config)
}

// sign sends a request to one server, and returns the certificate in PEM.
func (s *serverSigner) sign(options *api.QueryOptions, address, serverName, request string) (string, error) {
	security := insecure.NewCredentials()
	address, secure := strings.CutPrefix(strings.TrimPrefix(address, "http://"), "https://")
	if secure {
		var err error
		settings := s.config.TLSConfig
		settings.Address = serverName
		security, err = ConsulCredentials(settings)
		if err != nil {
			return "", err
		}
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	ctx := metadata.AppendToOutgoingContext(options.Context(), "x-consul-token", options.Token)
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	signed, err := pbconnectca.NewConnectCAServiceClient(conn).Sign(ctx, &pbconnectca.SignRequest{Csr: request})
	return signed.GetCertPem(), err
}
