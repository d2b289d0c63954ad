package ads

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// streamSecrets holds one stream's leaf certificates. They are never part of a snapshot, which streams share. It
// belongs to a source.
type streamSecrets struct {
	session *identity.Session
	roots   *rootHolder
	// releaseAt is when the first of the leaves that wait for roots goes anyway. It is zero if none waits.
	releaseAt time.Time
	// notify is called when a leaf changes.
	notify func()
	// report replaces the stream's Problems in the cache's Findings.
	report func([]mesh.Problem)
	// waitsForSigning keeps a mesh gateway's HTTP exports while the servers do not sign its leaf. A running one has a leaf
	// from before. At a new one they would hold back the whole listener, and one that can be relayed is better off so.
	waitsForSigning bool

	// leaves is by secret name.
	leaves   map[string]*leafSecret
	problems []mesh.Problem
	// refused holds the services that the token may not write, and undecided those that Consul has yet to be asked
	// about. Both are sorted.
	refused   []mesh.ServiceID
	undecided []mesh.ServiceID
	// missing holds why there are none of some inline certificates, by name. It is nil if none is missing.
	missing map[string]mesh.Reason
}

// leafSecret is one leaf certificate as an SDS resource.
type leafSecret struct {
	// certificate is what the snapshot asked for. It is zero for the stream's own leaf.
	certificate mesh.Certificate
	lease       *identity.Lease
	// resource was made from leaf.
	leaf     *mesh.Leaf
	resource *resource.Resource
	// waitEnds is set while the client keeps an older one; see keepsBack.
	waitEnds time.Time
}

// newStreamSecrets starts with the stream's own leaf, if it has one.
func newStreamSecrets(a *admission, roots *rootHolder, notify func(), report func([]mesh.Problem)) *streamSecrets {
	s := &streamSecrets{
		session: a.session,
		roots:   roots,
		notify:  notify,
		report:  report,
		leaves:  map[string]*leafSecret{},

		waitsForSigning: a.isRunning && !a.node.MayRelay,
	}
	if a.lease != nil {
		s.leaves[mesh.LeafSecret] = &leafSecret{lease: a.lease}
	}
	return s
}

// obtain holds the certificates that a snapshot wants, and releases the others.
func (s *streamSecrets) obtain(wanted []mesh.Certificate) {
	kept := set{mesh.LeafSecret: {}}
	s.problems = nil
	s.refused = nil
	s.undecided = nil
	s.missing = nil
	for _, certificate := range wanted {
		kept.add(certificate.Secret)
		lease := s.hold(certificate)
		asked, err := lease.Outcome()
		switch {
		case !asked:
			s.undecided = append(s.undecided, certificate.Service)
		case certificate.Inline != "":
			s.noteInline(certificate, err)
		case identity.IsDenied(err):
			s.refused = append(s.refused, certificate.Service)
		case err != nil && certificate.ID != "":
			s.problems = append(s.problems, unsigned(certificate, err))
			if certificate.OfMeshGateway && lease.Leaf() == nil && !s.waitsForSigning {
				s.refused = append(s.refused, certificate.Service)
			}
		}
	}
	for name, leaf := range s.leaves {
		if !kept.has(name) {
			s.session.Release(leaf.lease)
			delete(s.leaves, name)
		}
	}
	s.report(s.problems)
	slices.SortFunc(s.refused, mesh.ServiceID.Compare)
	slices.SortFunc(s.undecided, mesh.ServiceID.Compare)
}

// noteInline records the outcome of reading an inline certificate.
func (s *streamSecrets) noteInline(certificate mesh.Certificate, err error) {
	var why mesh.Reason
	switch {
	case err == nil:
		return
	case identity.IsDenied(err):
		why = mesh.CertificateHidden
	case errors.Is(err, identity.ErrNoCertificate):
		why = mesh.CertificateMissing
	case errors.Is(err, identity.ErrInvalidCertificate):
		why = mesh.CertificateInvalid
	default:
		// A running Envoy keeps the one that it has.
		subject := mesh.AboutEntry.Described(fmt.Sprintf("inline-certificate %q", certificate.Inline))
		s.problems = append(s.problems, mesh.NewProblem(mesh.NoAnswer, subject, err.Error(), "see Consul's log"))
		return
	}
	if s.missing == nil {
		s.missing = map[string]mesh.Reason{}
	}
	s.missing[certificate.Inline] = why
}

// mayActAs reports whether the stream may be sent what concerns one of the services that its snapshot names.
func (s *streamSecrets) mayActAs(service mesh.ServiceID) bool {
	_, refused := slices.BinarySearchFunc(s.refused, service, mesh.ServiceID.Compare)
	_, undecided := slices.BinarySearchFunc(s.undecided, service, mesh.ServiceID.Compare)
	return !refused && !undecided
}

func unsigned(certificate mesh.Certificate, err error) mesh.Problem {
	cause := "the Consul servers did not sign its host names, so clients may not be able to verify it: "
	if certificate.OfMeshGateway {
		cause = "the Consul servers did not sign it: "
	}
	subject := mesh.AboutGateway.Of(certificate.Service)
	return mesh.NewProblem(mesh.SigningFailed, subject.Worded("the certificate of %s", subject),
		cause+err.Error(),
		"open ports.grpc on the servers to xds, or ports.grpc_tls with a certificate that CONSUL_CACERT verifies, "+
			"or set --consul-grpc-addr")
}

// hold returns the lease of a certificate, which is new if the certificate is.
func (s *streamSecrets) hold(certificate mesh.Certificate) *identity.Lease {
	if old, ok := s.leaves[certificate.Secret]; ok {
		if reflect.DeepEqual(old.certificate, certificate) {
			return old.lease
		}
		s.session.Release(old.lease)
	}
	lease := s.session.Hold(certificate, s.notify)
	s.leaves[certificate.Secret] = &leafSecret{certificate: certificate, lease: lease}
	return lease
}

// firstExpiry returns when the first of the leaves expires, or zero if there is none.
func (s *streamSecrets) firstExpiry() (first time.Time) {
	for _, leaf := range s.leaves {
		first = earliest(first, s.session.Expires(leaf.lease))
	}
	return first
}

// current returns the latest leaf as a secret with a name, or nil until there is one.
func (l *leafSecret) current(name string) *resource.Resource {
	leaf := l.lease.Leaf()
	if leaf == nil {
		return nil
	}
	if leaf != l.leaf {
		// Two inline strings are always valid.
		l.resource, _ = resource.New(translate.Leaf(name, *leaf))
		l.leaf = leaf
	}
	return l.resource
}
