package edit

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"
)

func checkServiceDefaults(entry *api.ServiceConfigEntry) error {
	upstreams := orZero(entry.UpstreamConfig)
	return firstError(
		refuseIf(entry.Name == wildcard, "service-defaults cannot be for *; use proxy-defaults"),
		oneOf("BalanceInboundConnections", entry.BalanceInboundConnections, "exact_balance"),
		refuseIf(entry.Destination != nil && entry.UpstreamConfig != nil,
			"a service with a Destination cannot have an UpstreamConfig"),
		numbered("override", upstreams.Overrides, func(override *api.UpstreamConfig) error {
			return firstError(
				refuseIf(override.Name == "" || override.Name == wildcard, "Name must be that of one service"),
				checkUpstreamConfig(override),
			)
		}),
		refuseIf(orZero(upstreams.Defaults).Name != "", "UpstreamConfig.Defaults cannot have a Name"),
		within(checkUpstreamConfig(new(orZero(upstreams.Defaults))), "UpstreamConfig.Defaults"),
		within(checkDestination(entry.Destination), "Destination"),
	)
}

func checkUpstreamConfig(config *api.UpstreamConfig) error {
	limits := orZero(config.Limits)
	lowest := min(orZero(limits.MaxConnections), orZero(limits.MaxPendingRequests), orZero(limits.MaxConcurrentRequests))
	return firstError(
		refuseIf(lowest < 0, "Limits cannot be negative"),
		refuseIf(orZero(config.PassiveHealthCheck).Interval < 0, "the Interval of PassiveHealthCheck cannot be negative"),
		oneOf("BalanceOutboundConnections", config.BalanceOutboundConnections, "exact_balance"),
	)
}

func checkDestination(destination *api.DestinationConfig) error {
	if destination == nil {
		return nil
	}
	return firstError(
		refuseIf(len(destination.Addresses) == 0, "there are no Addresses"),
		refuseIf(!isPort(destination.Port), "Port must be from 1 to %d", maxPort),
		unique(destination.Addresses, strconv.Quote),
		each(destination.Addresses, func(address string) error {
			_, err := netip.ParseAddr(address)
			return refuseIf(err != nil && (address == "" || strings.Contains(address, wildcard)),
				"%q is neither an IP address nor a hostname without a wildcard", address)
		}),
	)
}

func checkMesh(entry *api.MeshConfigEntry) error {
	incoming := orZero(orZero(entry.TLS).Incoming)
	outgoing := orZero(orZero(entry.TLS).Outgoing)
	return firstError(
		within(checkTLS(incoming.TLSMinVersion, incoming.TLSMaxVersion, incoming.CipherSuites), "TLS.Incoming"),
		within(checkTLS(outgoing.TLSMinVersion, outgoing.TLSMaxVersion, outgoing.CipherSuites), "TLS.Outgoing"),
	)
}

func checkTLS(minimum, maximum string, ciphers []string) error {
	// The first of the versions is TLS_AUTO.
	highest := slices.Index(tlsVersions, maximum)
	return firstError(
		oneOf("TLSMinVersion", minimum, tlsVersions...),
		oneOf("TLSMaxVersion", maximum, tlsVersions...),
		refuseIf(highest > 0 && highest < slices.Index(tlsVersions, minimum), "TLSMaxVersion is below TLSMinVersion"),
		refuseIf(len(ciphers) > 0 && minimum == "TLSv1_3", "CipherSuites cannot be chosen for TLS 1.3"),
		each(ciphers, func(cipher string) error {
			return refuseIf(!strings.HasPrefix(cipher, "TLS_"), "%q is not the IANA name of a cipher suite", cipher)
		}),
	)
}

func checkExports(entry *api.ExportedServicesConfigEntry) error {
	return numbered("service", entry.Services, func(service api.ExportedService) error {
		return firstError(
			refuseIf(service.Name == "", "there is no Name"),
			refuseIf(len(service.Consumers) == 0, "there are no Consumers"),
			numbered("consumer", service.Consumers, checkConsumer),
		)
	})
}

func checkConsumer(consumer api.ServiceConsumer) error {
	return firstError(
		refuseIf(countSet(consumer.Peer, consumer.Partition, consumer.SamenessGroup) > 1,
			"only one of Peer, Partition and SamenessGroup can be set"),
		refuseIf(consumer.Peer == wildcard || consumer.Partition == wildcard, "* cannot be a consumer; name each one"),
	)
}
