package main

import (
	"cmp"
	"fmt"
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
	p.findings(status.Problems)
}

// proxies prints a row for each proxy, and below the table the reasons and rejections.
func (p *printer) proxies(proxies []diagnose.Proxy) {
	if len(proxies) == 0 {
		p.line(uncoloured, "No proxy is registered or connected.")
		return
	}
	heading := newRow(uncoloured,
		"PROXY", "KIND", "SERVICE", "NODE", "ENVOY", "STATE", "CDS", "EDS", "SDS", "LDS", "ECDS", "RDS")
	rows := []row{heading}
	var notes []row
	for _, proxy := range proxies {
		result := uncoloured
		if proxy.Wrong {
			result = diagnose.Broken
		}
		rows = append(rows, newRow(result, proxyCells(proxy)...))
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
	cells := []string{proxy.ID, proxy.Kind, proxy.Service, proxy.Node, proxy.Envoy, string(proxy.State)}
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
	name := cmp.Or(proxy.ID, proxy.Peer)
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
			rows = append(rows, newRow(uncoloured, upstream.Service, dial, string(upstream.Protocol), upstream.Host))
		}
		p.blank()
		p.table(rows...)
	}
	if !d.CertificateExpires.IsZero() {
		p.blank()
		p.line(uncoloured, "Its certificate expires at %s.", d.CertificateExpires.UTC().Format(time.RFC3339))
	}
	for _, problem := range d.Problems {
		p.problem(problem)
	}
}
