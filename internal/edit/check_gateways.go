package edit

import (
	"fmt"
	"path"
	"regexp"
	"strings"

	"github.com/hashicorp/consul/api"
)

func checkIngress(entry *api.IngressGatewayConfigEntry) error {
	return firstError(
		within(checkGatewayTLS(entry.TLS), "TLS"),
		unique(entry.Listeners, func(listener api.IngressListener) string {
			return fmt.Sprintf("the port %d", listener.Port)
		}),
		each(entry.Listeners, func(listener api.IngressListener) error {
			return within(checkListener(entry, listener), "the listener at port %d", listener.Port)
		}),
	)
}

func checkGatewayTLS(tls api.GatewayTLSConfig) error {
	return checkTLS(tls.TLSMinVersion, tls.TLSMaxVersion, tls.CipherSuites)
}

func checkListener(gateway *api.IngressGatewayConfigEntry, listener api.IngressListener) error {
	var hosts []string
	for _, service := range listener.Services {
		hosts = append(hosts, service.Hosts...)
	}
	return firstError(
		oneOf("Protocol", listener.Protocol, protocols...),
		refuseIf(len(listener.Services) == 0, "there are no Services"),
		refuseIf(listener.Protocol == "tcp" && len(listener.Services) > 1, "tcp allows only one service"),
		within(checkGatewayTLS(orZero(listener.TLS)), "TLS"),
		numbered("service", listener.Services, func(service api.IngressService) error {
			return checkIngressService(service, listener.Protocol)
		}),
		unique(listener.Services, func(service api.IngressService) string {
			return fmt.Sprintf("the service %q", path.Join(service.Partition, service.Namespace, service.Name))
		}),
		unique(hosts, func(host string) string { return fmt.Sprintf("the host %q", host) }),
		each(hosts, func(host string) error { return checkHost(host, gateway.TLS.Enabled) }),
	)
}

func checkIngressService(service api.IngressService, protocol string) error {
	isWildcard := service.Name == wildcard
	hasHeaders := changesHeaders(service.RequestHeaders) || changesHeaders(service.ResponseHeaders)
	return firstError(
		refuseIf(service.Name == "", "there is no Name"),
		refuseIf(protocol == "tcp" && (isWildcard || len(service.Hosts) > 0 || hasHeaders),
			"the name *, Hosts and headers need a listener whose Protocol is not tcp"),
		refuseIf(isWildcard && len(service.Hosts) > 0, "the name * cannot have Hosts"),
		refuseIf(orZero(orZero(service.TLS).SDS).CertResource != "" && len(service.Hosts) == 0,
			"a certificate of its own needs Hosts"),
	)
}

func changesHeaders(modifiers *api.HTTPHeaderModifiers) bool {
	changes := orZero(modifiers)
	return len(changes.Add)+len(changes.Set)+len(changes.Remove) > 0
}

var emptyLabel = regexp.MustCompile(`^$|^\..|\.\.`)

func checkHost(host string, hasTLS bool) error {
	if host == wildcard {
		return refuseIf(hasTLS, "the host * cannot have a certificate, so TLS must be off")
	}
	return firstError(
		refuseIf(emptyLabel.MatchString(host), "the host %q is not a DNS name", host),
		refuseIf(strings.Contains(strings.TrimPrefix(host, "*."), wildcard),
			"the host %q can have a * only as its first label", host),
	)
}

func checkTerminating(entry *api.TerminatingGatewayConfigEntry) error {
	return firstError(
		numbered("service", entry.Services, func(link api.LinkedService) error {
			return firstError(
				refuseIf(link.Name == "", "there is no Name"),
				refuseIf(countSet(link.CertFile, link.KeyFile) > 0 && countSet(link.CAFile, link.CertFile, link.KeyFile) < 3,
					"a client certificate needs all of CAFile, CertFile and KeyFile"),
			)
		}),
		unique(entry.Services, func(link api.LinkedService) string {
			return fmt.Sprintf("the service %q", path.Join(link.Namespace, link.Name))
		}),
	)
}
