package ads

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// keyring holds one stream's leaves, by secret name. They are never part of a snapshot, which streams share.
type keyring struct {
	session  *identity.Session
	notify   func()
	report   func([]mesh.Problem)
	leaves   map[string]*leafSource
	problems []mesh.Problem
}

type leafSource struct {
	// certificate is zero for the stream's own leaf.
	certificate mesh.Certificate
	lease       *identity.Lease
	leaf        *mesh.Leaf
	resource    *resource.Resource
}

// obtain makes the keyring follow a snapshot's certificates. Once Consul has been asked for each, it returns the
// services that the token may not write.
func (k *keyring) obtain(wanted []mesh.Certificate) (refused []mesh.ServiceID, decided bool) {
	kept := set{mesh.LeafSecret: {}}
	k.problems, decided = nil, true
	for _, certificate := range wanted {
		kept.add(certificate.Secret)
		asked, err := k.hold(certificate).Outcome()
		decided = decided && asked
		if _, denied := errors.AsType[*identity.DeniedError](err); denied {
			refused = append(refused, certificate.Service)
		} else if err != nil && len(certificate.Hosts) > 0 {
			k.problems = append(k.problems, mesh.Problem{
				Code: mesh.NoCertificate, Subject: fmt.Sprintf("the certificate of gateway %q", certificate.Service.Name),
				Cause: "the Consul servers did not sign its host names, so clients may not be able to verify it: " + err.Error(),
				Fix:   "open ports.grpc or ports.grpc_tls on the servers to xds, or set --consul-grpc-addr",
			})
		}
	}
	for name, l := range k.leaves {
		if !kept.has(name) {
			k.session.Release(l.lease)
			delete(k.leaves, name)
		}
	}
	k.report(k.problems)
	slices.SortFunc(refused, mesh.ServiceID.Compare)
	return refused, decided
}

func (k *keyring) hold(certificate mesh.Certificate) *identity.Lease {
	l := k.leaves[certificate.Secret]
	if l == nil || !reflect.DeepEqual(l.certificate, certificate) {
		if l != nil {
			k.session.Release(l.lease)
		}
		l = &leafSource{certificate: certificate, lease: k.session.Hold(certificate, k.notify)}
		k.leaves[certificate.Secret] = l
	}
	return l.lease
}

// current returns nil until there is a leaf.
func (l *leafSource) current(name string) *resource.Resource {
	if leaf := l.lease.Leaf(); leaf != l.leaf {
		// Two inline strings are always valid.
		l.resource, _ = resource.New(translate.Leaf(name, *leaf))
		l.leaf = leaf
	}
	return l.resource
}
