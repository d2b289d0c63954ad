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

// listenerTLS is a listener's TLS settings over the gateway's.
type listenerTLS struct {
	subject  string
	versions mesh.TLS
	// fromConsul asks for a certificate from Consul's CA. The user's own SDS wins over it.
	fromConsul bool
	sds        api.GatewayTLSSDSConfig
}

func (b *builder) listenerTLS(subject string, gateway *api.IngressGatewayConfigEntry, l api.IngressListener) listenerTLS {
	own, whole := orZero(l.TLS), gateway.TLS
	suites := own.CipherSuites
	if len(suites) == 0 {
		suites = whole.CipherSuites
	}
	return listenerTLS{
		subject: subject, fromConsul: own.Enabled || whole.Enabled, sds: overSDS(own.SDS, orZero(whole.SDS)),
		versions: b.tls(subject, cmp.Or(own.TLSMinVersion, whole.TLSMinVersion), cmp.Or(own.TLSMaxVersion, whole.TLSMaxVersion), suites),
	}
}

func overSDS(own *api.GatewayTLSSDSConfig, outer api.GatewayTLSSDSConfig) api.GatewayTLSSDSConfig {
	return api.GatewayTLSSDSConfig{
		ClusterName: cmp.Or(orZero(own).ClusterName, outer.ClusterName), CertResource: cmp.Or(orZero(own).CertResource, outer.CertResource),
	}
}

// ingressDoors adds the listener's route tables and returns its doors, or none if it has no TLS at all. It reports
// false when TLS is asked for and cannot be had: such a listener must not open in the clear.
func (b *builder) ingressDoors(p *registered, tls listenerTLS, handler mesh.Handler, hosts hostTable, services []ingressService) ([]mesh.Door, bool) {
	main := mesh.Door{Name: "default", TLS: tls.versions, Handler: handler, Secret: tls.sds.CertResource, SecretCluster: tls.sds.ClusterName}
	if main.Secret == "" {
		if main.SecretCluster = ""; tls.fromConsul {
			main.Secret = ingressSecret
			b.certifyHosts(p, services)
		}
	}
	doors, secured := []mesh.Door{main}, []string{}
	for _, s := range services {
		if orZero(s.TLS).SDS != nil {
			doors, secured = addServiceDoor(doors, overSDS(s.TLS.SDS, tls.sds), s.Name, hosts), append(secured, s.Name)
		}
	}
	if slices.ContainsFunc(doors[1:], func(d mesh.Door) bool { return d.Secret == "" || d.SecretCluster == "" }) ||
		doors[0].Secret != "" && doors[0].Secret != ingressSecret && doors[0].SecretCluster == "" {
		b.report(mesh.NoListener, tls.subject, "its SDS settings lack a ClusterName or a CertResource", "set both, on the service, the listener or the gateway")
		return nil, false
	}
	if handler.Protocol.IsHTTP() {
		b.proxy.Routes = append(b.proxy.Routes, hosts.table(handler.Routes))
		if doors[0].Secret == "" && len(secured) > 0 {
			// A service with a certificate of its own must not also answer in the clear.
			doors[0].Handler.Routes += "_plain"
			b.proxy.Routes = append(b.proxy.Routes, hosts.without(secured).table(doors[0].Handler.Routes))
		}
	}
	if len(doors) == 1 && doors[0].Secret == "" {
		return nil, true
	}
	return doors, true
}

// addServiceDoor gives the hosts of a service a door with its certificate. Services with one certificate share a door.
func addServiceDoor(doors []mesh.Door, sds api.GatewayTLSSDSConfig, service string, hosts hostTable) []mesh.Door {
	var names []string
	for _, claim := range hosts.claims {
		if claim.service == service {
			names = append(names, claim.host)
		}
	}
	door := doors[0]
	door.Secret, door.SecretCluster = sds.CertResource, sds.ClusterName
	if !door.Handler.Protocol.IsHTTP() || slices.Contains(names, wildcard) {
		// The service takes every connection.
		doors[0] = door
		return doors
	}
	door.Name, door.ServerNames = sds.ClusterName+"/"+sds.CertResource, names
	if i := slices.IndexFunc(doors, func(d mesh.Door) bool { return d.Name == door.Name }); i >= 0 {
		doors[i].ServerNames = append(doors[i].ServerNames, names...)
	} else if len(names) > 0 {
		doors = append(doors, door)
	}
	return doors
}

// certifyHosts adds to the gateway's one certificate the ingress DNS names and the hosts of some services.
func (b *builder) certifyHosts(p *registered, services []ingressService) {
	if len(b.proxy.Certificates) == 0 {
		domain := cmp.Or(p.config.gateway.dnsDomain, "consul")
		b.proxy.Certificates = []mesh.Certificate{{
			Secret: ingressSecret, Service: mesh.Local(b.proxy.Identity), ID: mesh.SPIFFEID(b.roots.TrustDomain, b.cluster.Datacenter, b.proxy.Identity),
			Hosts: []string{"*.ingress." + domain, "*.ingress." + b.cluster.Datacenter + "." + domain},
		}}
	}
	certificate := &b.proxy.Certificates[0]
	for _, s := range services {
		for _, text := range s.Hosts {
			// A certificate can have a wildcard only as its first label.
			if host := CleanName(text); isHostPattern(host) && !strings.HasSuffix(host, wildcard) {
				certificate.Hosts = append(certificate.Hosts, strings.Trim(host, "[]"))
			}
		}
	}
	slices.Sort(certificate.Hosts)
	certificate.Hosts = slices.Compact(certificate.Hosts)
}
