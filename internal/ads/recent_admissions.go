package ads

import (
	"maps"
	"sync"
	"time"

	"github.com/xds/xds/internal/mesh"
)

const (
	// recentAdmissionLife covers the time that it can take to notice that Consul is away. While it is, none expires.
	recentAdmissionLife = 30 * time.Second
	maxRecentAdmissions = 20_000
)

// recentAdmissions keeps the admissions of streams that have ended, so that an Envoy which comes back while Consul is
// away can be served on the strength of the check that its token has already passed.
type recentAdmissions struct {
	mu sync.Mutex
	// kept is nil while Server.Run is not running, since nothing would expire then.
	kept map[admissionKey]recentAdmission
	// sent has a key of its own, since user-run Envoys share admissions.
	sent map[clientKey]recentVersions
}

// recentVersions is what a client had when its stream ended.
type recentVersions struct {
	versions versions
	endedAt  time.Time
}

// admissionKey is all that a client's admission depends on.
type admissionKey struct {
	token   mesh.Secret
	tenancy string
	// These are set for a registered proxy.
	id       string
	nodeName string
	address  string
	byName   bool
	// These are set for a user-run Envoy.
	own      bool
	identity string
}

type recentAdmission struct {
	admission *admission
	endedAt   time.Time
}

func admissionKeyOf(c client) admissionKey {
	if c.own != nil {
		return admissionKey{token: c.token, tenancy: c.tenancy, own: true, identity: c.own.Identity().Name}
	}
	return admissionKey{
		token:    c.token,
		tenancy:  c.tenancy,
		id:       c.id,
		nodeName: c.nodeName,
		address:  c.address().String(),
		byName:   c.asksByName,
	}
}

// open starts to keep admissions.
func (r *recentAdmissions) open() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = map[admissionKey]recentAdmission{}
	r.sent = map[clientKey]recentVersions{}
}

// keep takes over an admission, and closes it now or later.
func (r *recentAdmissions) keep(c client, a *admission, sent versions) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.kept == nil || max(len(r.kept), len(r.sent)) >= maxRecentAdmissions {
		a.close()
		return
	}
	a.registrations.Close()
	key := admissionKeyOf(c)
	if old, ok := r.kept[key]; ok {
		old.admission.close()
	}
	r.kept[key] = recentAdmission{admission: a, endedAt: time.Now()}
	r.sent[c.key()] = recentVersions{versions: sent, endedAt: time.Now()}
}

// lastSent returns what a client had from its last stream, or zero.
func (r *recentAdmissions) lastSent(c client) versions {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.sent[c.key()].versions
}

// get returns a client's last admission, or nil. It may be closed at any time.
func (r *recentAdmissions) get(c client) *admission {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.kept[admissionKeyOf(c)].admission
}

func (r *recentAdmissions) expire() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, recent := range r.kept {
		if time.Since(recent.endedAt) > recentAdmissionLife {
			recent.admission.close()
			delete(r.kept, key)
		}
	}
	maps.DeleteFunc(r.sent, func(_ clientKey, sent recentVersions) bool {
		return time.Since(sent.endedAt) > recentAdmissionLife
	})
}

// close closes all admissions, and keeps no more.
func (r *recentAdmissions) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, recent := range r.kept {
		recent.admission.close()
	}
	r.kept = nil
}
