package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// ingressSecret is the gateway's certificate from Consul's CA, with its host names.
const ingressSecret = "xds:ingress"

// ingressTLS is a listener's TLS settings over the gateway's.
type ingressTLS struct {
	parameters mesh.TLSParameters
	// enabled asks for a certificate from Consul's CA. The user's own SDS wins over it.
	enabled bool
	sds     api.GatewayTLSSDSConfig
}

func readIngressTLS(gateway, listener api.GatewayTLSConfig, subject mesh.Subject, problems *mesh.Problems) ingressTLS {
	merged := api.MeshDirectionalTLSConfig{
		TLSMinVersion: cmp.Or(listener.TLSMinVersion, gateway.TLSMinVersion),
		TLSMaxVersion: cmp.Or(listener.TLSMaxVersion, gateway.TLSMaxVersion),
		CipherSuites:  listener.CipherSuites,
	}
	if len(merged.CipherSuites) == 0 {
		merged.CipherSuites = gateway.CipherSuites
	}
	return ingressTLS{
		parameters: tlsParameters(merged, subject, problems),
		enabled:    listener.Enabled || gateway.Enabled,
		sds:        mergeSDS(orZero(listener.SDS), orZero(gateway.SDS)),
	}
}

func mergeSDS(inner, outer api.GatewayTLSSDSConfig) api.GatewayTLSSDSConfig {
	return api.GatewayTLSSDSConfig{
		ClusterName:  cmp.Or(inner.ClusterName, outer.ClusterName),
		CertResource: cmp.Or(inner.CertResource, outer.CertResource),
	}
}

func (t ingressTLS) usesConsulCertificate() bool { return t.enabled && t.sds.CertResource == "" }

// forListener returns the TLS of the services that have no certificate of their own. It is nil if they are plain.
func (t ingressTLS) forListener() *mesh.ServerTLS {
	switch {
	case t.sds.CertResource != "":
		return t.forService(api.GatewayTLSSDSConfig{})
	case t.enabled:
		return &mesh.ServerTLS{Parameters: t.parameters, Secret: ingressSecret}
	}
	return nil
}

// forService returns the TLS with a certificate from the user's own SDS server.
func (t ingressTLS) forService(sds api.GatewayTLSSDSConfig) *mesh.ServerTLS {
	sds = mergeSDS(sds, t.sds)
	return &mesh.ServerTLS{Parameters: t.parameters, Secret: sds.CertResource, SecretCluster: sds.ClusterName}
}

// withTLS returns a listener that has only its chains, one for each certificate, and their route tables. It reports
// false when TLS is asked for and cannot be had: such a listener must not open in the clear.
func (l ingressListener) withTLS(
	spec chainSpec, hosts hostClaims, problems *mesh.Problems,
) (mesh.Listener, []mesh.RouteTable, bool) {
	defaultTLS := l.tls.forListener()
	var byName []mesh.Chain
	var withOwnCertificate []mesh.ServiceID
	for _, service := range l.services {
		sds := orZero(service.TLS).SDS
		if sds == nil {
			continue
		}
		withOwnCertificate = append(withOwnCertificate, service.id())
		tls := l.tls.forService(*sds)
		serverNames := hosts.hostsOf(service.id())
		takesAll := !l.protocol.IsHTTP() || slices.Contains(serverNames, wildcard)
		if takesAll {
			defaultTLS = tls
		} else if len(serverNames) > 0 {
			byName = addCertificateChain(byName, spec, tls, serverNames)
		}
	}
	incomplete := func(chain mesh.Chain) bool { return !isComplete(chain.TLS) }
	if !isComplete(defaultTLS) || slices.ContainsFunc(byName, incomplete) {
		problems.Report(mesh.IncompleteSDS, l.subject,
			"its SDS settings lack a ClusterName or a CertResource",
			"set both, on the service, the listener or the gateway")
		return mesh.Listener{}, nil, false
	}

	var tables []mesh.RouteTable
	if l.protocol.IsHTTP() {
		tables = append(tables, hosts.routeTable(spec.http.Routes))
		if defaultTLS == nil && len(withOwnCertificate) > 0 {
			// A service with a certificate of its own must not also answer in the clear.
			spec.http.Routes += "_plain"
			tables = append(tables, hosts.without(withOwnCertificate).routeTable(spec.http.Routes))
		}
	}
	if defaultTLS == nil && len(byName) == 0 {
		return mesh.Listener{Chains: spec.onlyChain()}, tables, true
	}
	chains := slices.Insert(byName, 0, spec.chain("default", mesh.ChainMatch{Default: true}, defaultTLS))
	return mesh.Listener{Dispatch: mesh.ByServerName, Chains: chains}, tables, true
}

// isComplete reports whether Envoy can find the certificate of a chain. A plain chain needs none.
func isComplete(tls *mesh.ServerTLS) bool {
	return tls == nil || tls.Secret == ingressSecret || tls.Secret != "" && tls.SecretCluster != ""
}

// addCertificateChain gives some server names a chain with a certificate. Names with one certificate share a chain.
func addCertificateChain(chains []mesh.Chain, spec chainSpec, tls *mesh.ServerTLS, serverNames []string) []mesh.Chain {
	name := tls.SecretCluster + "/" + tls.Secret
	i := slices.IndexFunc(chains, func(chain mesh.Chain) bool { return chain.Name == name })
	if i < 0 {
		return append(chains, spec.chain(name, mesh.ChainMatch{ServerNames: serverNames}, tls))
	}
	chains[i].Match.ServerNames = append(chains[i].Match.ServerNames, serverNames...)
	return chains
}

// ingressCertificate is the gateway's one certificate, with the ingress DNS names and the hosts of some listeners.
func ingressCertificate(p *registered, listeners []ingressListener) mesh.Certificate {
	domain := cmp.Or(p.config.gateway.dnsDomain, "consul")
	hosts := []string{"*.ingress." + domain, "*.ingress." + p.consul.cluster.Datacenter + "." + domain}
	for _, listener := range listeners {
		for _, service := range listener.services {
			for _, text := range service.Hosts {
				// A certificate can have a wildcard only as its first label.
				if host := CleanName(text); isHostPattern(host) && !strings.HasSuffix(host, wildcard) {
					hosts = append(hosts, strings.Trim(host, "[]"))
				}
			}
		}
	}
	slices.Sort(hosts)
	return mesh.Certificate{
		Secret:  ingressSecret,
		Service: p.identity,
		ID:      p.consul.spiffeID(p.identity),
		Hosts:   slices.Compact(hosts),
	}
}
