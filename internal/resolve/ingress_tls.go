package resolve

import (
	"cmp"
	"reflect"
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
	// files are an ingress gateway's xds_certificates.
	files []certificateFiles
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

func (t ingressTLS) usesConsulCertificate() bool {
	return t.enabled && t.sds.CertResource == "" && t.fromFiles("") == nil
}

// fromFiles returns the TLS with the files that have a name, or nil if there are none. Envoy chooses among them by SNI.
func (t ingressTLS) fromFiles(name string) *mesh.ServerTLS {
	var secrets []string
	for _, files := range t.files {
		if strings.EqualFold(files.name, strings.TrimSpace(name)) {
			secrets = append(secrets, files.Secret)
		}
	}
	if len(secrets) == 0 {
		return nil
	}
	return &mesh.ServerTLS{Parameters: t.parameters, Secret: secrets[0], MoreSecrets: secrets[1:]}
}

// forListener returns the TLS of the services that have no certificate of their own. It is nil if they are plain.
func (t ingressTLS) forListener() *mesh.ServerTLS {
	switch {
	case t.sds.CertResource != "":
		return t.forService(api.GatewayTLSSDSConfig{})
	case t.enabled:
		return cmp.Or(t.fromFiles(""), &mesh.ServerTLS{Parameters: t.parameters, Secret: ingressSecret})
	}
	return nil
}

// forService returns the TLS with a certificate from the user's own SDS server, unless files have its name.
func (t ingressTLS) forService(sds api.GatewayTLSSDSConfig) *mesh.ServerTLS {
	sds = mergeSDS(sds, t.sds)
	if tls := t.fromFiles(sds.CertResource); tls != nil && sds.CertResource != "" {
		return tls
	}
	return &mesh.ServerTLS{Parameters: t.parameters, Secret: sds.CertResource, SecretCluster: sds.ClusterName}
}

// withTLS returns a listener that has only its chains, and their route tables. A service with a certificate of its own
// has a chain of its own. It reports false when TLS is asked for and cannot be had: such a listener must not open in
// the clear.
func (l ingressListener) withTLS(
	spec chainSpec, hosts hostClaims, reserved *reservations, problems *mesh.Problems,
) (_ mesh.Listener, tables []mesh.RouteTable, ok bool) {
	addTable := func(name string, claims hostClaims) string {
		tables = append(tables, reserved.nameTable(claims.routeTable(name)))
		return tables[len(tables)-1].Name
	}
	port := spec.http.Routes
	if l.protocol.IsHTTP() {
		spec.http.Routes = addTable(port, hosts)
	}
	own := l.ownCertificates()
	defaultTLS := l.tls.forListener()
	var withChain []ingressService
	for _, service := range l.services {
		if tls := own[service.id()]; tls == nil {
			continue
		} else if !l.protocol.IsHTTP() || slices.Contains(hosts.hostsOf(service.id()), wildcard) {
			defaultTLS = tls
		} else if len(hosts.hostsOf(service.id())) > 0 {
			withChain = append(withChain, service)
		}
	}
	incomplete := func(service ingressService) bool { return !isComplete(own[service.id()]) }
	if !isComplete(defaultTLS) || slices.ContainsFunc(withChain, incomplete) {
		problems.Report(mesh.IncompleteSDS, l.subject,
			"its SDS settings lack a ClusterName or a CertResource",
			"set both, on the service, the listener or the gateway")
		return mesh.Listener{}, nil, false
	}
	if l.protocol.IsHTTP() && defaultTLS == nil && len(own) > 0 {
		// A service with a certificate of its own must not also answer in the clear.
		spec.http.Routes = addTable(port+"_plain", hosts.where(func(id mesh.ServiceID) bool { return own[id] == nil }))
	}
	if defaultTLS == nil && len(withChain) == 0 {
		return mesh.Listener{Chains: spec.onlyChain()}, tables, true
	}

	chains := []mesh.Chain{spec.chain("default", mesh.ChainMatch{Default: true}, defaultTLS)}
	for _, service := range withChain {
		tls := own[service.id()]
		// An HTTP/2 client uses one connection for all hosts of a certificate.
		sharing := hosts.where(func(id mesh.ServiceID) bool { return reflect.DeepEqual(own[id], tls) })
		forService := spec
		forService.http.StatPrefix += "_" + service.Name
		forService.http.Routes = addTable(port+"_"+service.Name, sharing)
		match := mesh.ChainMatch{ServerNames: hosts.hostsOf(service.id())}
		chains = append(chains, forService.chain("service:"+service.Name, match, tls))
	}
	return mesh.Listener{Dispatch: mesh.ByServerName, Chains: chains}, tables, true
}

// ownCertificates returns the TLS of the services that have SDS settings of their own.
func (l ingressListener) ownCertificates() map[mesh.ServiceID]*mesh.ServerTLS {
	own := map[mesh.ServiceID]*mesh.ServerTLS{}
	for _, service := range l.services {
		if sds := orZero(service.TLS).SDS; sds != nil {
			own[service.id()] = l.tls.forService(*sds)
		}
	}
	return own
}

// isComplete reports whether Envoy can find the certificate of a chain. A plain chain needs none.
func isComplete(tls *mesh.ServerTLS) bool {
	if tls == nil {
		return true
	}
	isOurs := tls.Secret == ingressSecret || strings.HasPrefix(tls.Secret, mesh.FileSecretPrefix)
	return isOurs || tls.Secret != "" && tls.SecretCluster != ""
}

// ingressCertificate is the gateway's one certificate, with the ingress DNS names and the hosts of its listeners.
func ingressCertificate(p *registered, listeners []ingressListener) mesh.Certificate {
	domain := p.dnsDomain()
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
