package identity

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/xds/xds/internal/mesh"
)

// These bound the concurrent requests for leaves. Consul signs 50 a second by default and answers a crowd with 429.
const (
	maxFirstLeafRequests = 8
	maxRenewalRequests   = 2
)

type leafKey struct {
	token *token
	right writeRight
	// hosts holds the further names in the certificate, one to a line.
	hosts string
	// spiffeID is the certificate's ID if the servers must sign it, since the agent makes no such leaf.
	spiffeID string
	// inline, if set, names the config entry that holds it. The key then has only a token besides.
	inline string
}

func (k leafKey) isFromAgent() bool { return k.hosts == "" && k.spiffeID == "" }

// leaf is one certificate, shared by the streams that presented the same token for the same service.
type leaf struct {
	// current is nil until Consul has signed one.
	current atomic.Pointer[mesh.Leaf]
	// outcome points to the error of the last attempt, which may be nil. It is nil itself before the first.
	outcome atomic.Pointer[error]
	// tried is closed after the first attempt that Consul did not refuse.
	tried chan struct{}
	// upkeep keeps it current.
	upkeep *chore

	// These are guarded by Authority.mu.
	expires time.Time
	leases  map[*Lease]struct{}
}

func newLeaf() *leaf {
	return &leaf{
		tried:  make(chan struct{}),
		leases: map[*Lease]struct{}{},
	}
}

// leafKeeper obtains a leaf and renews it. It polls, since a blocking query for each leaf would exhaust the agent's
// connection limit.
type leafKeeper struct {
	authority *Authority
	key       leafKey
	leaf      *leaf
	markTried func()
	retry     backoff.BackOff

	// dueAt is the time of the next attempt, and succeeded is set if the last one did.
	dueAt     time.Time
	succeeded bool
	// standIn is set while the current leaf lacks the hosts of its key.
	standIn bool
}

func (a *Authority) newLeafKeeper(key leafKey, l *leaf) *leafKeeper {
	markTried := sync.OnceFunc(func() { close(l.tried) })
	return &leafKeeper{authority: a, key: key, leaf: l, markTried: markTried, retry: newBackOff()}
}

// step is that of the leaf's chore, which is hurried when the CA has another active root.
func (k *leafKeeper) step(ctx context.Context) time.Duration {
	switch {
	case !time.Now().Before(k.dueAt):
		k.dueAt = k.attempt(ctx)
	case k.succeeded:
		k.dueAt = k.renewalTime()
	}
	return time.Until(k.dueAt)
}

// attempt asks for a leaf once, and returns when to ask again.
func (k *leafKeeper) attempt(ctx context.Context) time.Time {
	a := k.authority
	err := k.refresh(ctx)
	refused := a.enforce(ctx, k.key.token, k.key.right, err)
	if !refused {
		k.markTried()
	}
	isNewOutcome := a.recordOutcome(k.leaf, err)
	failed := err != nil && !refused && ctx.Err() == nil
	if isNewOutcome && failed && k.key.isFromAgent() {
		a.log.Warn("Consul gave no leaf certificate; retrying", "service", k.key.right.service, "error", err)
	}
	k.succeeded = err == nil
	switch {
	case k.succeeded:
		k.retry.Reset()
		return k.renewalTime()
	case refused || k.leaf.current.Load() != nil:
		return time.Now().Add(min(a.options.RecheckEvery, slowRetry))
	}
	return time.Now().Add(k.retry.NextBackOff())
}

func (k *leafKeeper) renewalTime() time.Time {
	now := time.Now()
	return now.Add(renewalDelay(k.inUse().chain, k.authority.catalog.ActiveRoot(), now))
}

// leafInUse is what a leafKeeper knows of the current leaf.
type leafInUse struct {
	// chain is nil until there is a leaf.
	chain   []*x509.Certificate
	standIn bool
}

// inUse parses the leaf each time, since the result is several times as large as the text.
func (k *leafKeeper) inUse() leafInUse {
	current := k.leaf.current.Load()
	if current == nil {
		return leafInUse{}
	}
	return leafInUse{chain: mesh.ParseCertificates(current.CertPEM), standIn: k.standIn}
}

// takesStandIn reports whether a new leaf without the hosts is better than this one.
func (u leafInUse) takesStandIn() bool {
	return u.chain == nil || u.standIn || isAboutToExpire(u.chain[0], time.Now())
}

// refresh makes one attempt at a new leaf.
func (k *leafKeeper) refresh(ctx context.Context) error {
	a := k.authority
	issued, err := a.fetchLeaf(ctx, k.key, k.inUse())
	if err != nil && issued.CertPEM == "" {
		return err
	}
	current := k.leaf.current.Load()
	if current != nil && *current == issued {
		return err
	}
	chain := mesh.ParseCertificates(issued.CertPEM)
	if len(chain) == 0 {
		return cmp.Or(err, errors.New("its answer holds no certificate"))
	}
	a.issued.Inc()
	a.install(k.leaf, &issued, chain[0].NotAfter)
	k.standIn = err != nil
	return err
}

// fetchLeaf asks Consul for a leaf. It can return both a leaf and an error: a stand-in without the hosts, when only the
// servers' signing failed.
func (a *Authority) fetchLeaf(ctx context.Context, key leafKey, inUse leafInUse) (mesh.Leaf, error) {
	first := inUse.chain == nil
	slots := a.renewalSlots
	if first {
		slots = a.firstLeafSlots
	}
	justChecked := first && a.recentlyWritable(key.token, key.right)
	if !justChecked {
		if err := a.checkWrite(ctx, key.token, key.right); err != nil {
			return mesh.Leaf{}, err
		}
	}
	if key.isFromAgent() {
		return a.consul.agentLeaf(ctx, slots, key)
	}
	issued, signErr := a.signer.newLeaf(ctx, slots, key)
	if signErr == nil || key.right.ofMesh || !inUse.takesStandIn() {
		return issued, signErr
	}
	issued, err := a.consul.agentLeaf(ctx, slots, key)
	return issued, cmp.Or(err, signErr)
}

// install makes a certificate the current one, and tells the leases.
func (a *Authority) install(l *leaf, issued *mesh.Leaf, expires time.Time) {
	l.current.Store(issued)
	a.mu.Lock()
	defer a.mu.Unlock()
	l.expires = expires
	for lease := range l.leases {
		lease.notify()
	}
}

// recordOutcome reports whether an attempt ended differently from the one before, and if so tells the leases from Hold.
func (a *Authority) recordOutcome(l *leaf, err error) (changed bool) {
	last := l.outcome.Load()
	if last != nil && sameOutcome(*last, err) {
		return false
	}
	l.outcome.Store(&err)
	a.mu.Lock()
	defer a.mu.Unlock()
	for lease := range l.leases {
		if !lease.required {
			lease.notify()
		}
	}
	return true
}

// sameOutcome reports whether two attempts both succeeded, were both denied, got another equal verdict, or both
// failed for other reasons.
func sameOutcome(a, b error) bool {
	return (a == nil) == (b == nil) &&
		IsDenied(a) == IsDenied(b) &&
		errors.Is(a, ErrNoCertificate) == errors.Is(b, ErrNoCertificate) &&
		errors.Is(a, ErrInvalidCertificate) == errors.Is(b, ErrInvalidCertificate)
}
