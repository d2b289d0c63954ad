package main

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/resource"
)

// status prints the answer of xds status.
func (p *printer) status(status diagnose.Status) {
	if status.Unready != "" {
		p.line(diagnose.Broken, "The server is not ready: %s", status.Unready)
	}
	if status.Consul != "" {
		p.line(diagnose.Broken, "The server is on its last known state: %s", status.Consul)
	}
	p.proxies(status.Proxies)
	p.replicas(status.Replicas)
	p.gateways(status.Gateways)
	p.peerings(status.Peerings)
	if len(status.Notes) > 0 {
		p.blank()
		p.steps(status.Notes)
	}
	p.findings(status.Problems)
}

// replicas counts the servers, and names those that need attention.
func (p *printer) replicas(replicas []diagnose.Replica) {
	if len(replicas) == 0 {
		return
	}
	var rows []row
	answered := len(replicas)
	for _, replica := range replicas {
		add := func(result diagnose.Result, trouble string) {
			rows = append(rows, newRow(result, replica.Name, replica.Address, trouble))
		}
		switch {
		case replica.Error != "":
			answered--
			add(diagnose.Unknown, "did not answer: "+replica.Error)
		case replica.Consul != "":
			add(diagnose.Broken, "is on its last known state: "+replica.Consul)
		case replica.Unready != "":
			add(diagnose.Broken, "is not ready: "+replica.Unready)
		}
	}
	p.blank()
	count := fmt.Sprintf("%d of %d replicas answered.", answered, len(replicas))
	if answered < len(replicas) {
		p.line(diagnose.Unknown, "%s The proxies of the others seem absent.", count)
	} else {
		p.line(uncoloured, "%s", count)
	}
	if len(rows) > 0 {
		p.table(append([]row{newRow(uncoloured, "REPLICA", "ADDRESS", "TROUBLE")}, rows...)...)
	}
}

func (p *printer) gateways(gateways []diagnose.Gateway) {
	if len(gateways) == 0 {
		return
	}
	rows := []row{newRow(uncoloured, "MESH GATEWAY", "NODE", "DATACENTER", "HEALTH")}
	for _, gateway := range gateways {
		result, health := uncoloured, "healthy"
		if !gateway.Healthy {
			result, health = diagnose.Warning, "unhealthy: "+gateway.Reason
		}
		rows = append(rows, newRow(result, gateway.ID, gateway.Node, gateway.Datacenter, health))
	}
	p.blank()
	p.table(rows...)
}

func (p *printer) peerings(peerings []diagnose.Peering) {
	if len(peerings) == 0 {
		return
	}
	rows := []row{newRow(uncoloured, "PEER", "STATE", "IMPORTS", "EXPORTS")}
	for _, peering := range peerings {
		result, exports := uncoloured, "hidden"
		if peering.Reason != "" {
			result = diagnose.Warning
		}
		if peering.Exports != nil {
			exports = strconv.Itoa(*peering.Exports)
		}
		imports := strconv.Itoa(peering.Imports)
		rows = append(rows, newRow(result, peering.Name, peering.State, imports, exports, peering.Reason))
	}
	p.blank()
	p.table(rows...)
}

// proxies prints a row for each proxy, and below the table the reasons and rejections.
func (p *printer) proxies(proxies []diagnose.Proxy) {
	if len(proxies) == 0 {
		p.line(uncoloured, "No proxy is registered or connected.")
		return
	}
	heading := newRow(uncoloured,
		"PROXY", "KIND", "SERVICE", "NODE", "ENVOY", "STATE", "CDS", "EDS", "SDS", "LDS", "ECDS", "RDS")
	hasReplicas := slices.ContainsFunc(proxies, func(proxy diagnose.Proxy) bool { return proxy.Replica != "" })
	if hasReplicas {
		heading.cells = append(heading.cells, "REPLICA")
	}
	rows := []row{heading}
	var notes []row
	for _, proxy := range proxies {
		result := uncoloured
		if proxy.Wrong {
			result = diagnose.Broken
		}
		cells := proxyCells(proxy)
		if hasReplicas {
			cells = append(cells, cmp.Or(proxy.Replica, "-"))
		}
		rows = append(rows, newRow(result, cells...))
		for _, note := range proxyNotes(proxy) {
			notes = append(notes, newRow(result, note))
		}
	}
	p.table(rows...)
	if len(notes) > 0 {
		p.blank()
		p.table(notes...)
	}
}

func proxyCells(proxy diagnose.Proxy) []string {
	name := cmp.Or(proxy.Name, proxy.ID)
	cells := []string{name, proxy.Kind, proxy.Service, proxy.Node, proxy.Envoy, string(proxy.State)}
	for typ := range resource.Type(resource.NumTypes) {
		state := proxy.Types[typ.String()].State
		if state == ads.InSync {
			cells = append(cells, "synced")
		} else {
			cells = append(cells, string(state))
		}
	}
	for i, cell := range cells {
		cells[i] = cmp.Or(cell, "-")
	}
	return cells
}

func proxyNotes(proxy diagnose.Proxy) []string {
	var notes []string
	name := cmp.Or(proxy.Name, proxy.ID, proxy.Peer)
	if proxy.Reason != "" {
		notes = append(notes, fmt.Sprintf("%s is %s: %s", name, proxy.State, proxy.Reason))
	}
	for typ := range resource.Type(resource.NumTypes) {
		sync := proxy.Types[typ.String()]
		if sync.Message != "" {
			notes = append(notes, fmt.Sprintf("%s has %s %ss: %s", name, sync.State, typ, sync.Message))
		}
	}
	return notes
}

// detail prints the answer of xds status PROXY.
func (p *printer) detail(d diagnose.Detail) {
	p.proxies(d.Proxies)
	if nomad := d.Proxies[0].Nomad; nomad != nil {
		p.blank()
		p.table(
			newRow(uncoloured, "ID", d.Proxies[0].ID),
			newRow(uncoloured, "JOB", cmp.Or(nomad.Job, "-")),
			newRow(uncoloured, "GROUP", cmp.Or(nomad.Group, "-")),
			newRow(uncoloured, "ALLOCATION", nomad.ID),
		)
	}
	if len(d.Notes) > 0 {
		p.blank()
		p.steps(d.Notes)
	}
	if len(d.Listeners) > 0 {
		rows := []row{newRow(uncoloured, "LISTENER", "ADDRESS", "PROTOCOL")}
		for _, listener := range d.Listeners {
			rows = append(rows, newRow(uncoloured, listener.Name, listener.Address, string(listener.Protocol)))
		}
		p.blank()
		p.table(rows...)
	}
	if len(d.Upstreams) > 0 {
		rows := []row{newRow(uncoloured, "UPSTREAM", "DIAL", "PROTOCOL", "HOST")}
		for _, upstream := range d.Upstreams {
			dial := cmp.Or(upstream.Dial, "no virtual IP")
			host := upstream.Host + upstream.Path
			rows = append(rows, newRow(uncoloured, upstream.Name(), dial, string(upstream.Protocol), host))
		}
		p.blank()
		p.table(rows...)
	}
	if !d.CertificateExpires.IsZero() {
		p.blank()
		p.line(uncoloured, "Its mesh certificate expires at %s.", d.CertificateExpires.UTC().Format(time.RFC3339))
	}
	for _, problem := range d.Problems {
		p.problem(problem)
	}
}
