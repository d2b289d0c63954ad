package diagnose

import "slices"

// Programs rely on the JSON of the first release, so what came later is sent only on request. Each Brief method returns
// an answer without it.

// Brief leaves out the proxies' Name and Nomad.
func (s Status) Brief() Status {
	s.Proxies = briefProxies(s.Proxies)
	return s
}

// Brief also leaves out the Clusters.
func (d Detail) Brief() Detail {
	d.Proxies = briefProxies(d.Proxies)
	d.Clusters = nil
	return d
}

// Brief leaves out the services' MapCounts, the services that have only proxies, and the calls' Reason.
func (m Map) Brief() Map {
	m.Services = filter(m.Services, func(service MapService) bool { return !service.hasOnlyProxies })
	m.Calls = slices.Clone(m.Calls)
	for i := range m.Services {
		m.Services[i].MapCounts = nil
	}
	for i := range m.Calls {
		m.Calls[i].Reason = ""
	}
	return m
}

func briefProxies(proxies []Proxy) []Proxy {
	proxies = slices.Clone(proxies)
	for i := range proxies {
		proxies[i].Name, proxies[i].Nomad = "", nil
	}
	return proxies
}
