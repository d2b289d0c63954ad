package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

// This file finds the services that extensions call.

// readGRPCService reads a GrpcService. A cluster to a local port gets localName.
func (r extensionReader) readGRPCService(s *settings, localName string) (mesh.Callout, error) {
	defer s.reportUnread()
	callout, err := r.readTarget(s.section("Target"), localName, mesh.GRPC)
	callout.Authority = s.text("Authority")
	headers, headersErr := readHeaders(s, "InitialMetadata")
	callout.Headers = headers
	return callout, cmp.Or(err, headersErr)
}

func (r extensionReader) readTarget(s *settings, localName string, protocol mesh.Protocol) (mesh.Callout, error) {
	defer s.reportUnread()
	callout := mesh.Callout{Timeout: cmp.Or(orZero(s.duration("Timeout", time.Millisecond)), defaultCalloutTimeout)}
	uri, service := s.text("URI"), s.block("Service")
	var err error
	switch {
	case (uri == "") == (service == nil):
		err = errors.New("its Target does not have exactly one of a Service and a URI")
	case service != nil:
		callout.Cluster, err = r.addServiceCluster(service, protocol)
	default:
		callout.Cluster, err = r.addLocalCluster(uri, localName, protocol)
	}
	return callout, err
}

// readServiceName reads a block that names a service.
func readServiceName(s *settings) (string, error) {
	defer s.reportUnread()
	name := s.text("Name")
	if !isDefault(s.text("Namespace"), s.text("Partition")) || name == "" {
		return "", fmt.Errorf("the service %q has no name, or is in another namespace or partition", name)
	}
	return name, nil
}

// addServiceCluster returns the cluster of a service in the mesh, with the settings of the upstream to it if there is
// one. Consul demands such an upstream; the intentions hold without it.
func (r extensionReader) addServiceCluster(s *settings, protocol mesh.Protocol) (string, error) {
	name, err := readServiceName(s)
	if err != nil {
		return "", err
	}
	upstream := upstreamTo(mesh.Local(name))
	for _, u := range r.p.spec.Upstreams {
		if !isQuery(u) && !u.CentrallyConfigured && u.DestinationPeer == "" && u.DestinationName == name {
			upstream = u
			break
		}
	}
	problems := &r.clusters.out.Problems
	service := upstreamService(r.p.consul, upstream)
	config := readUpstreamConfig(r.p, upstream, problems).forService(r.p.consul, service, problems)
	if protocol.IsHTTP2() && !config.protocol.IsHTTP2() {
		config.protocol = protocol
	}
	// Envoy takes a cluster, so no router or splitter applies.
	whole := r.clusters.discoveryChain().destination(subsetID{service: service})
	prefix := customizationPrefix(r.p.consul, service, config, []chainRoute{{shares: allTo(whole)}})
	return r.clusters.addDestination(prefix, whole, config), nil
}

// addLocalCluster takes only loopback, as Consul does: the calls have no TLS.
func (r extensionReader) addLocalCluster(uri, name string, protocol mesh.Protocol) (string, error) {
	text := strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(uri), "http://"), "/")
	colon := max(strings.LastIndex(text, ":"), 0)
	ip, _ := parseIP(text[:colon])
	port, _ := strconv.Atoi(strings.TrimPrefix(text[colon:], ":")) // zero is no port
	if !ip.IsLoopback() || !mesh.IsPort(port) {
		return "", fmt.Errorf("the URI %q is not a port on loopback, such as 127.0.0.1:9191", uri)
	}
	cluster := mesh.Cluster{
		Name:           name,
		Static:         new(ipAddress(ip, uint16(port))),
		Protocol:       protocol,
		ConnectTimeout: defaultConnectTimeout,
	}
	cluster.Name = r.clusters.reserved.nameCluster(cluster, mesh.Assignment{})
	r.clusters.out.Clusters = append(r.clusters.out.Clusters, cluster)
	return cluster.Name, nil
}

// readHeaders takes a list of blocks with a Key and a Value, or a map.
func readHeaders(s *settings, key string) (headers map[string]string, _ error) {
	for _, pairs := range s.textBlocks(key) {
		if name := lookUp(pairs, "Key"); name != "" {
			pairs = map[string]string{name: strings.TrimSpace(lookUp(pairs, "Value"))}
		}
		for _, spelled := range sortedKeys(pairs) {
			name := strings.ToLower(strings.TrimSpace(spelled))
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(pairs[spelled]) {
				return nil, fmt.Errorf("%q in %s is not a header's name with a value on one line", spelled, key)
			}
			headers = union(headers, map[string]string{name: pairs[spelled]})
		}
	}
	return headers, nil
}

func readRetries(s *settings) *mesh.Retries {
	if s == nil {
		return nil
	}
	defer s.reportUnread()
	backOff := s.section("RetryBackOff")
	defer backOff.reportUnread()
	retries := &mesh.Retries{
		BaseInterval: orZero(backOff.duration("BaseInterval", time.Millisecond)),
		MaxInterval:  orZero(backOff.duration("MaxInterval", time.Millisecond)),
	}
	// Consul's docs write the default so.
	if s.text("NumRetries") != "-1" {
		retries.Count = s.number("NumRetries", math.MaxUint32)
	}
	return retries
}
