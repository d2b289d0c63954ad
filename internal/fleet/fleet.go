// Package fleet finds the admin ports of a server's replicas, and asks them questions with an operator's token. Only
// diagnosis uses it: replicas share nothing that serving needs.
package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/xds/xds/internal/state"
)

// Patience is how long a replica may take to answer.
const Patience = 2 * time.Second

// ServicePrefix starts the name of a Consul service whose instances are replicas.
const ServicePrefix = "consul:"

// Fleet is the replicas of a server, which may include itself.
type Fleet struct {
	ports    []Port
	services []string
	// tls is nil if only this machine's replicas can be asked.
	tls func() *tls.Config

	mu sync.Mutex
	// clients holds those of the last List, by address, for their open connections. They verify with clientsTLS.
	clients    map[string]*Client
	clientsTLS *tls.Config
}

// New takes addresses, and service names with or without ServicePrefix. Config returns the same value until its files
// change. It may be nil.
func New(replicas []string, config func() *tls.Config) (*Fleet, error) {
	f := &Fleet{tls: config}
	for _, replica := range replicas {
		if name, isService := serviceName(replica); isService {
			f.services = append(f.services, name)
			continue
		}
		port, err := f.port(replica)
		if err != nil {
			return nil, err
		}
		f.ports = append(f.ports, port)
	}
	return f, nil
}

// serviceName takes a text with no port for a service's name.
func serviceName(replica string) (string, bool) {
	name := replica
	if strings.HasPrefix(strings.ToLower(replica), ServicePrefix) {
		name = strings.TrimSpace(strings.TrimPrefix(replica[len(ServicePrefix):], "//"))
		// A host may be called consul too.
		_, err := strconv.Atoi(name)
		return name, err != nil && name != ""
	}
	return name, !strings.Contains(name, ":") && net.ParseIP(name) == nil
}

// port refuses an address at which anyone could get the operator's token.
func (f *Fleet) port(address string) (Port, error) {
	port, err := ParsePort(address, f.tls != nil)
	switch {
	case err != nil:
		return port, err
	case !strings.Contains(address, "://") && port.base.Port() == "":
		return port, fmt.Errorf("%s has no port", address)
	case f.tls == nil && (port.UsesTLS() || !port.IsLocal()):
		return port, fmt.Errorf("%s gets no token until it is verified; give --replica-ca and --replica-name", address)
	case !port.UsesTLS() && !port.IsLocal():
		return port, fmt.Errorf("%s would get tokens in the clear; leave out http://", address)
	}
	return port, nil
}

// Replica is one server.
type Replica struct {
	// Name is its Consul node, or else its Address.
	Name    string
	Address string
	// client is nil if err says why it cannot be asked.
	client *Client
	err    error
}

// List returns the replicas, also those whose checks fail: they may still have proxies. A service with no instance is
// one Replica that cannot be asked.
func (f *Fleet) List(r *state.Reader) (replicas []Replica) {
	f.mu.Lock()
	defer f.mu.Unlock()
	earlier := f.clients
	f.clients = map[string]*Client{}
	if f.tls != nil && f.tls() != f.clientsTLS {
		f.clientsTLS, earlier = f.tls(), nil
	}
	listed := map[string]bool{}
	add := func(name string, port Port, err error) {
		if listed[port.Address] {
			return
		}
		listed[port.Address] = true
		replica := Replica{Name: name, Address: port.Address, err: err}
		if err == nil {
			replica.client = cmp.Or(earlier[port.Address], NewClient(port, f.clientsTLS))
			f.clients[port.Address] = replica.client
		}
		replicas = append(replicas, replica)
	}
	for _, port := range f.ports {
		add(port.Address, port, nil)
	}
	for _, service := range f.services {
		instances := r.Instances(service)
		if len(instances) == 0 {
			add(service, Port{Address: ServicePrefix + service}, fmt.Errorf("there is no instance of %q in Consul", service))
		}
		for _, instance := range instances {
			host := cmp.Or(instance.Service.Address, instance.Node.Address)
			// Whoever registered it must not choose the scheme or a path.
			address := net.JoinHostPort(url.PathEscape(host), strconv.Itoa(instance.Service.DefaultPort()))
			port, err := f.port(address)
			add(instance.Node.Node, port, err)
		}
	}
	return withDistinctNames(replicas)
}

// withDistinctNames adds their addresses to the replicas that share a node.
func withDistinctNames(replicas []Replica) []Replica {
	counts := map[string]int{}
	for _, replica := range replicas {
		counts[replica.Name]++
	}
	for i, replica := range replicas {
		if counts[replica.Name] > 1 {
			replicas[i].Name += "/" + replica.Address
		}
	}
	return replicas
}

type tokenKey struct{}

// WithToken returns a context in which replicas are asked with a token.
func WithToken(ctx context.Context, token string) context.Context {
	return context.WithValue(ctx, tokenKey{}, token)
}

// Ask decodes the replica's answer into a value. It takes Patience at most.
func (r Replica) Ask(ctx context.Context, path string, query url.Values, value any) error {
	if r.err != nil {
		return r.err
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	token, _ := ctx.Value(tokenKey{}).(string)
	answer, err := r.client.Ask(ctx, Question{Path: path, Query: query, Token: token})
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %s", Patience)
	}
	if err != nil {
		return err
	}
	err = answer.Decode(value)
	if errors.Is(err, ErrNeedsTLS) {
		return fmt.Errorf("%w; give --replica-ca and --replica-name", err)
	}
	return err
}
