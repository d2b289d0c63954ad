package ads

import (
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/nodes"
)

const (
	// DefaultRootWait is the longest that a new leaf waits for other proxies to learn its root.
	DefaultRootWait = time.Minute
	// awaitedFor is how long a proxy that has left its stream is expected back.
	awaitedFor = 10 * time.Minute
	maxAwaited = DefaultStreams
)

// rootGate knows which CA roots the server's proxies trust, so that none presents a leaf that another cannot verify.
// Consul cross-signs a new root with the one before it only, and after a forced rotation not even with that.
type rootGate struct {
	wait time.Duration
	log  *slog.Logger

	mu sync.Mutex
	// bundles is by PEM. It has those that some proxy holds, which is one except during a rotation.
	bundles map[string]*rootBundle
	// awaited holds the proxies that have left their streams, or that wait for their registration.
	awaited map[holderKey]awaitedProxy
	// awaitedAs finds those by what their clients say, since only a registration tells the Consul node.
	awaitedAs map[admissionKey]holderKey
	// waiting holds the streams that keep a leaf back.
	waiting map[*rootHolder]struct{}
}

// rootBundle is a list of roots.
type rootBundle struct {
	pem     string
	holders int
	// waitEnds is set once a leaf has had to wait for the holders. After it none does.
	waitEnds time.Time
}

// holderKey is equal for the streams of one proxy.
type holderKey struct {
	client     clientKey
	consulNode string
}

type awaitedProxy struct {
	bundle *rootBundle
	client admissionKey
	leftAt time.Time
}

// rootHolder is one stream's part in the gate.
type rootHolder struct {
	gate   *rootGate
	key    holderKey
	client admissionKey
	// notify is called when a leaf that was kept back may be free to go. It must not block.
	notify func()
	// bundle is nil while the stream is not known to hold any. The gate's lock guards it.
	bundle *rootBundle
}

func newRootGate(wait time.Duration, log *slog.Logger) *rootGate {
	return &rootGate{
		wait:      wait,
		log:       log,
		bundles:   map[string]*rootBundle{},
		awaited:   map[holderKey]awaitedProxy{},
		awaitedAs: map[admissionKey]holderKey{},
		waiting:   map[*rootHolder]struct{}{},
	}
}

func holderKeyOf(c client, proxy nodes.Proxy) holderKey {
	key := holderKey{client: c.key(), consulNode: proxy.ConsulNode}
	if c.own == nil {
		// It may come back through another load balancer.
		key.client.address = netip.Addr{}
	}
	return key
}

// join adds a stream. A proxy that has come back counts with its old roots until it has ACKed others.
func (g *rootGate) join(c client, proxy nodes.Proxy, notify func()) *rootHolder {
	g.mu.Lock()
	defer g.mu.Unlock()
	h := &rootHolder{gate: g, key: holderKeyOf(c, proxy), client: admissionKeyOf(c), notify: notify}
	h.bundle = g.stopAwaitingLocked(h.key)
	// It has another key if it was first seen without its registration.
	if key, ok := g.awaitedAs[h.client]; ok && c.own == nil {
		g.releaseLocked(h.bundle)
		h.bundle = g.stopAwaitingLocked(key)
	}
	return h
}

// awaitedTrusts records the roots that a client has taken while it waits for its registration. It counts as a proxy
// that has just left.
func (g *rootGate) awaitedTrusts(c client, pem string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	claims := admissionKeyOf(c)
	key, known := g.awaitedAs[claims]
	if !known {
		if len(g.awaited) >= maxAwaited {
			return
		}
		key = holderKey{client: c.key(), consulNode: c.nodeName}
	}
	g.awaitLocked(key, claims, g.holdLocked(pem))
}

// awaitLocked starts to wait for a proxy, in place of any other with its key.
func (g *rootGate) awaitLocked(key holderKey, client admissionKey, bundle *rootBundle) {
	g.releaseLocked(g.stopAwaitingLocked(key))
	g.awaited[key] = awaitedProxy{bundle: bundle, client: client, leftAt: time.Now()}
	g.awaitedAs[client] = key
}

// stopAwaitingLocked returns the bundle that a proxy left with, or nil.
func (g *rootGate) stopAwaitingLocked(key holderKey) *rootBundle {
	proxy := g.awaited[key]
	delete(g.awaited, key)
	if g.awaitedAs[proxy.client] == key {
		delete(g.awaitedAs, proxy.client)
	}
	return proxy.bundle
}

// expire stops waiting for the proxies that left long ago.
func (g *rootGate) expire() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for key, proxy := range g.awaited {
		if time.Since(proxy.leftAt) > awaitedFor {
			g.releaseLocked(g.stopAwaitingLocked(key))
		}
	}
}

// holdLocked adds a holder to the bundle of some roots.
func (g *rootGate) holdLocked(pem string) *rootBundle {
	bundle := g.bundles[pem]
	if bundle == nil {
		bundle = &rootBundle{pem: pem}
		g.bundles[pem] = bundle
	}
	bundle.holders++
	return bundle
}

// releaseLocked takes a holder from a bundle, which may be nil.
func (g *rootGate) releaseLocked(bundle *rootBundle) {
	if bundle == nil {
		return
	}
	bundle.holders--
	if bundle.holders > 0 {
		return
	}
	delete(g.bundles, bundle.pem)
	for h := range g.waiting {
		h.notify()
	}
	clear(g.waiting)
}

// trusts records the roots that the stream's client has taken.
func (h *rootHolder) trusts(pem string) {
	g := h.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	old := h.bundle
	h.bundle = g.holdLocked(pem)
	g.releaseLocked(old)
}

// leave ends the stream's part. Its roots count on for awaitedFor.
func (h *rootHolder) leave() {
	g := h.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.waiting, h)
	if h.bundle == nil || len(g.awaited) >= maxAwaited {
		g.releaseLocked(h.bundle)
		return
	}
	g.awaitLocked(h.key, h.client, h.bundle)
}

// waitEnds returns until when a leaf should wait for the proxies that cannot verify it, or zero if there are none.
func (h *rootHolder) waitEnds(leafPEM string, now time.Time) (until time.Time) {
	g := h.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, bundle := range g.bundles {
		givenUp := !bundle.waitEnds.IsZero() && !now.Before(bundle.waitEnds)
		if givenUp || identity.Verifies(bundle.pem, leafPEM) {
			continue
		}
		if bundle.waitEnds.IsZero() {
			bundle.waitEnds = now.Add(g.wait)
			g.log.Info("proxies keep their old certificates until all have the new CA root",
				"without_it", bundle.holders, "at_most", g.wait)
		}
		if bundle.waitEnds.After(until) {
			until = bundle.waitEnds
		}
		g.waiting[h] = struct{}{}
	}
	return until
}
