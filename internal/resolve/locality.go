package resolve

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// localityKeys is xds_locality: the node meta that says where an instance runs.
type localityKeys struct{ zone, region string }

func readLocalityKeys(s *settings) localityKeys {
	if s == nil {
		return localityKeys{}
	}
	defer s.reportUnread()
	return localityKeys{zone: cmp.Or(s.text("zone_key"), "zone"), region: cmp.Or(s.text("region_key"), "region")}
}

// localityOf takes the node's meta, or else the first of some Localities that is set.
func localityOf(keys localityKeys, nodeMeta map[string]string, localities ...*api.Locality) mesh.Locality {
	registered := orZero(cmp.Or(localities...))
	fold := func(text string) string { return strings.ToLower(strings.TrimSpace(text)) }
	return mesh.Locality{
		Zone:      fold(cmp.Or(nodeMeta[keys.zone], registered.Zone)),
		Region:    fold(cmp.Or(nodeMeta[keys.region], registered.Region)),
		ZoneKey:   keys.zone,
		RegionKey: keys.region,
	}
}

// ownLocality returns where a proxy runs, or zero if that is not known.
func ownLocality(p *registered, problems *mesh.Problems) mesh.Locality {
	keys := p.config.locality
	own := localityOf(keys, p.NodeMeta, p.Service.Locality, p.NodeLocality)
	if own.Zone != "" || own.Region != "" {
		return own
	}
	if keys != (localityKeys{}) {
		problems.Report(mesh.NoLocality, mesh.AboutKey.Named("xds_locality"),
			fmt.Sprintf("the node %q has neither %q nor %q in its meta, so no instance is preferred",
				p.Node, keys.zone, keys.region),
			"set node_meta in the config of its agent")
	}
	return mesh.Locality{}
}

// nearFor returns the locality that a client's calls to a target prefer. It is zero if they prefer none.
func (c *client) nearFor(target chainTarget, problems *mesh.Problems) mesh.Locality {
	modes := []string{"none", "failover"}
	subject := aboutEntry(api.ServiceResolver, target.resolver.Name)
	mode := oneOf(orZero(target.resolver.PrioritizeByLocality).Mode, modes, subject, problems)
	if mode == "none" || !target.service.IsLocal() {
		return mesh.Locality{}
	}
	if mode == "" {
		subject = aboutProxyDefaults()
		mode = oneOf(orZero(c.consul.proxyDefaults.PrioritizeByLocality).Mode, modes, subject, problems)
	}
	switch {
	case mode == "failover" && !c.isRegistered:
		problems.Report(mesh.NoLocality, subject,
			"PrioritizeByLocality needs a registration that says where the caller runs, so no instance is preferred",
			"call through a registered sidecar")
	case mode == "failover":
		problems.Add(c.leftToConsul(subject, "PrioritizeByLocality")...)
	case c.locality.ZoneKey == "":
		return mesh.Locality{}
	}
	return c.locality
}

// distance compares where an instance runs with a caller's locality. Two regions may use one name for their zones.
func distance(from mesh.Locality, instance *api.ServiceEntry, app *api.AgentService) mesh.Distance {
	keys := localityKeys{zone: from.ZoneKey, region: from.RegionKey}
	to := localityOf(keys, instance.Node.Meta, instance.Service.Locality, app.Locality, instance.Node.Locality)
	knowsRegions := from.Region != "" && to.Region != ""
	switch {
	case knowsRegions && to.Region != from.Region:
		return mesh.Elsewhere
	case from.Zone != "" && to.Zone == from.Zone:
		return mesh.SameZone
	case knowsRegions:
		return mesh.SameRegion
	}
	return mesh.Elsewhere
}
