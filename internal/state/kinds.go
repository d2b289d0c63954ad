package state

import "github.com/hashicorp/consul/api"

// EntryKind is a kind of Consul config entry.
type EntryKind struct {
	Name string
	// SinceMinor is the N of the Consul 1.N that brought the kind. Older servers answer a query for it with an error,
	// so the mirror does not ask until a server is that new.
	SinceMinor int
	// Chain marks a part of a discovery chain.
	Chain bool
	// NeedsMeshRead marks a kind that a token reads with mesh:read, and not by a service's name.
	NeedsMeshRead bool
	// Required marks a kind that is asked for whatever the version. Access rules fail closed that way: nothing is
	// served until they have been read.
	Required bool
}

// IntentionsToAllNamespaces is the kind under which Consul Enterprise's service-intentions entry for */* is stored. Its
// name is *, like that of the entry for the default namespace's services.
const IntentionsToAllNamespaces = api.ServiceIntentions + "/*"

// entryKinds lists every kind that is mirrored. An inline-certificate is not among them, since it holds a private key:
// the stream of a gateway reads it, with that gateway's token.
var entryKinds = []EntryKind{
	{Name: api.ProxyDefaults, SinceMinor: 5},
	{Name: api.ServiceDefaults, SinceMinor: 5},
	{Name: api.MeshConfig, SinceMinor: 10},
	{Name: api.ServiceRouter, SinceMinor: 6, Chain: true},
	{Name: api.ServiceSplitter, SinceMinor: 6, Chain: true},
	{Name: api.ServiceResolver, SinceMinor: 6, Chain: true},
	{Name: api.IngressGateway, SinceMinor: 8},
	{Name: api.TerminatingGateway, SinceMinor: 8},
	{Name: api.ExportedServices, SinceMinor: 13, NeedsMeshRead: true},
	{Name: api.APIGateway, SinceMinor: 15},
	{Name: api.HTTPRoute, SinceMinor: 15, NeedsMeshRead: true},
	{Name: api.TCPRoute, SinceMinor: 15, NeedsMeshRead: true},
	{Name: api.FileSystemCertificate, SinceMinor: 19, NeedsMeshRead: true},
	{Name: api.JWTProvider, SinceMinor: 16, NeedsMeshRead: true},
	{Name: api.ServiceIntentions, SinceMinor: 9, Required: true},
}

// chainKinds is computed once, since a build asks for it for every upstream.
var chainKinds = func() (names []string) {
	for _, kind := range entryKinds {
		if kind.Chain {
			names = append(names, kind.Name)
		}
	}
	return names
}()

// EntryKinds returns the kinds of config entry that are mirrored. The list is shared and must not be changed.
func EntryKinds() []EntryKind { return entryKinds }

// ChainKinds returns the names of the kinds that make up a discovery chain, in the order in which a call passes them.
// The list is shared and must not be changed.
func ChainKinds() []string { return chainKinds }
