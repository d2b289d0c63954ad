package identity

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

const (
	// Consul signs 50 leaves a second by default and answers a crowd with 429. Leaves are polled, since a blocking
	// query for each would exhaust the agent's connection limit.
	firstSigners   = 8
	renewalSigners = 2
	// renewAfter is the share of its life after which the agent may have a new leaf. It renews between 60% and 90%.
	renewAfter = 0.6
	// slowRetry paces the attempts that no proxy is waiting for.
	slowRetry = 5 * time.Second
)

type leafKey struct {
	token   *token
	service string
	// hosts holds the further names in the certificate, one to a line, and id its SPIFFE ID if there are any.
	hosts, id string
}

// leaf is one certificate, shared by the streams that presented the same token for the same service.
type leaf struct {
	current atomic.Pointer[mesh.Leaf]
	// failure is the outcome of the last attempt, and nil before the first.
	failure atomic.Pointer[error]
	wake    chan struct{}
	// tried is closed after the first attempt, unless Consul refused it.
	tried chan struct{}
	stop  context.CancelFunc
	// These are guarded by Authority.mu.
	expires time.Time
	leases  map[*Lease]struct{}
}

// Lease is a session's hold on a leaf. It ends with the session.
type Lease struct {
	key    leafKey
	leaf   *leaf
	notify func()
	// required is set when a refusal ends the session.
	required bool
}

// Leaf returns the current certificate, or nil while Consul has not signed one.
func (l *Lease) Leaf() *mesh.Leaf { return l.leaf.current.Load() }

// Expires returns when the current certificate does.
func (s *Session) Expires(lease *Lease) time.Time {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	return lease.leaf.expires
}

// ActAs confirms that the token may write a service, now and from then on, and starts to keep its leaf. It waits for
// Consul's first answer, since only the signing is sure to be judged by the servers. Notify is called for each new
// leaf and must not block.
func (s *Session) ActAs(ctx context.Context, service string, notify func()) (*Lease, error) {
	if err := s.MayWrite(ctx, service); err != nil {
		return nil, err
	}
	lease := s.lease(leafKey{token: s.token, service: service}, true, notify)
	select {
	case <-lease.leaf.tried:
		return lease, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Hold starts to keep a further certificate, if the token may write its service. Notify is also called when the
// Lease's Outcome changes.
func (s *Session) Hold(c mesh.Certificate, notify func()) *Lease {
	return s.lease(leafKey{s.token, c.Service.Name, strings.Join(c.Hosts, "\n"), c.ID}, false, notify)
}

// Outcome returns whether Consul has been asked yet, and why the last attempt failed, such as a *DeniedError.
func (l *Lease) Outcome() (asked bool, err error) {
	if failure := l.leaf.failure.Load(); failure != nil {
		return true, *failure
	}
	return false, nil
}

// Release ends a lease before its session ends.
func (s *Session) Release(lease *Lease) {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	if i := slices.Index(s.leases, lease); i >= 0 {
		s.leases = slices.Delete(s.leases, i, i+1)
		s.authority.release(lease)
	}
}

func (s *Session) lease(key leafKey, required bool, notify func()) *Lease {
	s.authority.mu.Lock()
	defer s.authority.mu.Unlock()
	return s.leaseLocked(key, required, notify)
}

func (s *Session) leaseLocked(key leafKey, required bool, notify func()) *Lease {
	a := s.authority
	l := a.leaves[key]
	if l == nil {
		l = &leaf{wake: make(chan struct{}, 1), tried: make(chan struct{}), leases: map[*Lease]struct{}{}}
		l.stop = a.start(func(ctx context.Context) { a.keepLeaf(ctx, key, l) })
		a.leaves[key] = l
	}
	lease := &Lease{key: key, leaf: l, notify: notify, required: required}
	l.leases[lease] = struct{}{}
	s.leases = append(s.leases, lease)
	return lease
}

func (a *Authority) release(lease *Lease) {
	if delete(lease.leaf.leases, lease); len(lease.leaf.leases) == 0 {
		lease.leaf.stop()
		delete(a.leaves, lease.key)
	}
}

func (a *Authority) keepLeaf(ctx context.Context, key leafKey, l *leaf) {
	tried := sync.OnceFunc(func() { close(l.tried) })
	retry := newRetry(retryUpTo)
	var chain []*x509.Certificate
	for {
		issued, err := a.fetchLeaf(ctx, key, chain == nil)
		if err == nil || chain == nil && issued.CertPEM != "" {
			var unusable error
			chain, unusable = a.install(l, issued, chain)
			err = cmp.Or(err, unusable)
		}
		refused := a.refuse(key.token, key.service, err)
		if !refused {
			tried()
		}
		if a.record(l, err) && err != nil && !refused && key.hosts == "" && ctx.Err() == nil {
			a.log.Warn("Consul gave no leaf certificate; retrying", "service", key.service, "error", err)
		}
		var live bool
		switch {
		case err == nil:
			retry.Reset()
			live = a.awaitRenewal(ctx, l, chain)
		case refused || chain != nil:
			live = pause(ctx, min(a.options.RecheckEvery, slowRetry), nil)
		default:
			live = pause(ctx, retry.NextBackOff(), nil)
		}
		if !live {
			return
		}
	}
}

// record reports whether an attempt ended differently from the one before, and if so tells the leases.
func (a *Authority) record(l *leaf, err error) bool {
	denied := func(err error) bool { return errors.As(err, new(*DeniedError)) }
	if last := l.failure.Load(); last != nil && (*last == nil) == (err == nil) && denied(*last) == denied(err) {
		return false
	}
	l.failure.Store(&err)
	a.mu.Lock()
	defer a.mu.Unlock()
	for lease := range l.leases {
		if !lease.required {
			lease.notify()
		}
	}
	return true
}

// fetchLeaf can return both a leaf and an error: one without the hosts, when only the servers' signing failed.
func (a *Authority) fetchLeaf(ctx context.Context, key leafKey, first bool) (issued mesh.Leaf, err error) {
	signers := a.firstSigners
	if !first {
		signers = a.renewalSigners
	}
	if !first || !a.recentlyWritable(key.token, key.service) {
		if err := a.checkWrite(ctx, key.token, key.service); err != nil {
			return issued, err
		}
	}
	var unsigned error
	if key.hosts != "" {
		if issued, unsigned = a.signWithHosts(ctx, signers, key); unsigned == nil || !first {
			return issued, unsigned
		}
	}
	err = ask(ctx, signers, key.token.secret, func(options *api.QueryOptions) error {
		cert, _, err := a.consul.client.Agent().ConnectCALeaf(key.service, options)
		if err == nil {
			issued = mesh.Leaf{CertPEM: cert.CertPEM, KeyPEM: mesh.Secret(cert.PrivateKeyPEM)}
		}
		return err
	})
	if statusOf(err).Code == http.StatusForbidden {
		err = key.token.lacksWrite(key.service)
	}
	return issued, cmp.Or(err, unsigned)
}

// install returns the chain that is in use afterwards.
func (a *Authority) install(l *leaf, issued mesh.Leaf, last []*x509.Certificate) ([]*x509.Certificate, error) {
	if current := l.current.Load(); current != nil && *current == issued {
		return last, nil
	}
	chain := parseCertificates(issued.CertPEM)
	if len(chain) == 0 {
		return last, errors.New("its answer holds no certificate")
	}
	l.current.Store(&issued)
	a.issued.Inc()
	a.mu.Lock()
	defer a.mu.Unlock()
	l.expires = chain[0].NotAfter
	for lease := range l.leases {
		lease.notify()
	}
	return chain, nil
}

// awaitRenewal returns when it is time to ask for the leaf again, or false when ctx ends.
func (a *Authority) awaitRenewal(ctx context.Context, l *leaf, chain []*x509.Certificate) bool {
	for {
		wait := renewalDelay(chain, a.catalog.ActiveRoot(), time.Now())
		select {
		case <-ctx.Done():
			return false
		case <-time.After(wait):
			return true
		case <-l.wake:
		}
	}
}

func renewalDelay(chain []*x509.Certificate, activeRoot string, now time.Time) time.Duration {
	// After a rotation the agent spreads its new leaves over 30 s.
	const soon = 2 * time.Second
	if !signedBy(chain, activeRoot) {
		return soon
	}
	life := chain[0].NotAfter.Sub(chain[0].NotBefore)
	if due := chain[0].NotBefore.Add(time.Duration(renewAfter * float64(life))); now.Before(due) {
		return due.Sub(now)
	}
	return max(chain[0].NotAfter.Sub(now)/20, soon)
}

func signedBy(chain []*x509.Certificate, rootPEM string) bool {
	options := x509.VerifyOptions{
		Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(),
		CurrentTime: chain[0].NotAfter.Add(-time.Second), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	options.Roots.AppendCertsFromPEM([]byte(rootPEM))
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	// Only a foreign root is a reason to ask early. The leaf's own times cover the rest.
	_, foreign := errors.AsType[x509.UnknownAuthorityError](err)
	return !foreign
}

func parseCertificates(text string) (chain []*x509.Certificate) {
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			chain = append(chain, cert)
		}
	}
	return chain
}
