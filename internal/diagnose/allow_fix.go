package diagnose

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// allowFix says how to let one service call another, and leave all other intentions as they are. It is a shell command
// where Consul has one.
func allowFix(r *state.Reader, from, to mesh.ServiceID) string {
	entry, _ := r.Entry(api.ServiceIntentions, to.Name).(*api.ServiceIntentionsConfigEntry)
	var sources []*api.SourceIntention
	if entry != nil {
		sources = entry.Sources
	}
	isIt := func(source *api.SourceIntention) bool {
		return source.Name == from.Name && strings.EqualFold(source.Peer, from.Peer)
	}
	var existing *api.SourceIntention
	if i := slices.IndexFunc(sources, isIt); i >= 0 {
		existing = sources[i]
	}
	switch {
	case entry != nil && entry.Name != to.Name:
		const fix = "write the service-intentions entry %q again with the Name %q, and with %s in its Sources"
		return fmt.Sprintf(fix, entry.Name, to.Name, allowingSource(from))
	// Consul's commands take what precedes a slash for a namespace.
	case from.Peer != "" || strings.Contains(from.Name+to.Name, "/"):
		fix := fmt.Sprintf("put %s in the Sources of the service-intentions entry %q", allowingSource(from), to.Name)
		if existing != nil {
			fix += ", in place of the one that denies it"
		}
		return fix
	// Once anything else has written such an entry, the older API refuses it.
	case entry == nil || slices.ContainsFunc(sources, func(s *api.SourceIntention) bool { return s.LegacyID != "" }):
		return olderAPICommand(from, to, existing)
	}
	return upsertCommand(from, to, existing)
}

func allowingSource(from mesh.ServiceID) string {
	if from.Peer != "" {
		return fmt.Sprintf(`{ Name = %q, Peer = %q, Action = "allow" }`, from.Name, from.Peer)
	}
	return fmt.Sprintf(`{ Name = %q, Action = "allow" }`, from.Name)
}

// olderAPICommand keeps the metadata of the intention that it replaces, if there is one.
func olderAPICommand(from, to mesh.ServiceID, existing *api.SourceIntention) string {
	words := []string{"consul intention create -allow"}
	if existing != nil {
		words = append(words, "-replace")
		for _, key := range slices.Sorted(maps.Keys(existing.LegacyMeta)) {
			words = append(words, "-meta", ShellQuote(key+"="+existing.LegacyMeta[key]))
		}
	}
	return strings.Join(append(words, "--", ShellQuote(from.Name), ShellQuote(to.Name)), " ")
}

// upsertCommand edits one source of a config entry, which no command of Consul does. It keeps that one's description.
func upsertCommand(from, to mesh.ServiceID, existing *api.SourceIntention) string {
	fields := map[string]string{"Action": "allow"}
	if existing != nil && existing.Description != "" {
		fields["Description"] = existing.Description
	}
	body, _ := json.Marshal(fields) // they are strings
	const curl = `curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" ${CONSUL_CACERT:+--cacert "$CONSUL_CACERT"} -d %s ` +
		`"${CONSUL_HTTP_ADDR:-127.0.0.1:8500}/v1/connect/intentions/exact?source=%s&destination=%s"`
	return fmt.Sprintf(curl, ShellQuote(string(body)), url.QueryEscape(from.Name), url.QueryEscape(to.Name))
}
