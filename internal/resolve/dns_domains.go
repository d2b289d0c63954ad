package resolve

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

const (
	consulDomain = "consul"
	dnsDomainKey = "xds_dns_domain"
)

// dnsDomains are those that stand for consul at the end of a name. Any may be empty, or consul itself.
type dnsDomains []string

func cleanDomain(text string) string { return strings.Trim(CleanName(text), ".") }

func (c *consul) dnsDomains() dnsDomains {
	central, _ := lookUp(c.proxyDefaults.Config, dnsDomainKey).(string)
	return dnsDomains{c.cluster.DNSDomain, c.cluster.DNSAltDomain, cleanDomain(central)}
}

func (p *registered) dnsDomains() dnsDomains {
	return append(p.consul.dnsDomains(), p.config.gateway.dnsDomain)
}

// dnsDomain is the one for the names in a certificate.
func (p *registered) dnsDomain() string {
	return cmp.Or(p.config.gateway.dnsDomain, p.consul.cluster.DNSDomain, consulDomain)
}

// all returns each once, with consul.
func (d dnsDomains) all() []string {
	all := []string{consulDomain}
	for _, domain := range d {
		if hostname.MatchString(domain) && !slices.Contains(all, domain) {
			all = append(all, domain)
		}
	}
	return all
}

// cut takes the longest domain that fits off a clean name.
func (d dnsDomains) cut(name string) (rest, domain string, found bool) {
	for _, candidate := range append(dnsDomains{consulDomain}, d...) {
		before, fits := strings.CutSuffix(name, "."+candidate)
		if fits && len(candidate) > len(domain) {
			rest, domain, found = before, candidate, true
		}
	}
	return rest, domain, found
}

// addHosts lets a table's hosts answer in every domain, unless another host has that name.
func (d dnsDomains) addHosts(table mesh.RouteTable) mesh.RouteTable {
	domains := d.all()
	if len(domains) == 1 {
		return table
	}
	taken := map[string]bool{}
	for _, host := range table.Hosts {
		for _, name := range host.Domains {
			taken[name] = true
		}
	}
	for i, host := range table.Hosts {
		for _, name := range host.Domains {
			rest, _, found := d.cut(name)
			for _, domain := range domains {
				if other := rest + "." + domain; found && !taken[other] {
					taken[other] = true
					table.Hosts[i].Domains = append(table.Hosts[i].Domains, other, other+".")
				}
			}
		}
	}
	return table
}

var afterKind = regexp.MustCompile(`.\.(?:service|virtual)\.(?:[^.]+\.subset\.)?([^*]+)$`)

// ForeignDomain returns what follows service or virtual in a name that does not end in .consul, or else "".
func ForeignDomain(name string) string {
	name = CleanName(name)
	found := afterKind.FindStringSubmatch(name)
	if found == nil || strings.HasSuffix(name, "."+consulDomain) {
		return ""
	}
	return found[1]
}
