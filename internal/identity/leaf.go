package identity

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xds/xds/internal/await"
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
	// rootChanged receives when the CA has another active root.
	rootChanged await.Signal
	// tried is closed after the first attempt that Consul did not refuse.
	tried chan struct{}
	// stop ends the goroutine that keeps the leaf.
	stop context.CancelFunc

	// These are guarded by Authority.mu.
	expires time.Time
	leases  map[*Lease]struct{}
}

func newLeaf() *leaf {
	return &leaf{
		rootChanged: await.NewSignal(),
		tried:       make(chan struct{}),
		leases:      map[*Lease]struct{}{},
	}
}

// keepLeaf obtains a leaf and renews it until ctx ends. It polls, since a blocking query for each leaf would exhaust
// the agent's connection limit.
func (a *Authority) keepLeaf(ctx context.Context, key leafKey, l *leaf) {
	markTried := sync.OnceFunc(func() { close(l.tried) })
	retry := newBackOff()
	var inUse leafInUse
	for live := true; live; {
		var err error
		inUse, err = a.refreshLeaf(ctx, key, l, inUse)
		refused := a.enforce(ctx, key.token, key.right, err)
		if !refused {
			markTried()
		}
		isNewOutcome := a.recordOutcome(l, err)
		failed := err != nil && !refused && ctx.Err() == nil
		if isNewOutcome && failed && key.isFromAgent() {
			a.log.Warn("Consul gave no leaf certificate; retrying", "service", key.right.service, "error", err)
		}
		switch {
		case err == nil:
			retry.Reset()
			live = a.awaitRenewal(ctx, l, inUse.chain)
		case refused || inUse.chain != nil:
			live = await.Sleep(ctx, min(a.options.RecheckEvery, slowRetry))
		default:
			live = await.Sleep(ctx, retry.NextBackOff())
		}
	}
}

// leafInUse is what keepLeaf knows of the current leaf.
type leafInUse struct {
	// chain is nil until there is a leaf.
	chain []*x509.Certificate
	// standIn is set for a leaf that lacks the hosts of its key.
	standIn bool
}

// takesStandIn reports whether a new leaf without the hosts is better than this one.
func (u leafInUse) takesStandIn() bool {
	return u.chain == nil || u.standIn || isAboutToExpire(u.chain[0], time.Now())
}

// refreshLeaf makes one attempt at a new leaf. It takes the one in use, and returns the one in use afterwards.
func (a *Authority) refreshLeaf(ctx context.Context, key leafKey, l *leaf, inUse leafInUse) (leafInUse, error) {
	issued, err := a.fetchLeaf(ctx, key, inUse)
	if err != nil && issued.CertPEM == "" {
		return inUse, err
	}
	current := l.current.Load()
	if current != nil && *current == issued {
		return inUse, err
	}
	chain := mesh.ParseCertificates(issued.CertPEM)
	if len(chain) == 0 {
		return inUse, cmp.Or(err, errors.New("its answer holds no certificate"))
	}
	a.issued.Inc()
	a.install(l, &issued, chain[0].NotAfter)
	return leafInUse{chain: chain, standIn: err != nil}, err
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

// awaitRenewal returns when it is time to ask for the leaf again, or false when ctx ends.
func (a *Authority) awaitRenewal(ctx context.Context, l *leaf, chain []*x509.Certificate) bool {
	for {
		wait := renewalDelay(chain, a.catalog.ActiveRoot(), time.Now())
		select {
		case <-ctx.Done():
			return false
		case <-time.After(wait):
			return true
		case <-l.rootChanged:
		}
	}
}
