package catalog

import (
	"context"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
)

const (
	defaultNamespace = "default"
	allNamespaces    = "*"
)

// detectEdition finds out whether Consul is Consul Enterprise. A probe that fails is an error, and never counts as the
// community edition: that would leave the intentions to */* unread.
func (m *Mirror) detectEdition(ctx context.Context) error {
	enterprise, err := m.hasNamespaces(ctx)
	if err != nil {
		return err
	}
	m.editionKnown.Store(true)
	if m.transport.enterprise.Swap(enterprise) != enterprise {
		m.versions.kindWatches.cancelAll()
	}
	return nil
}

func (m *Mirror) hasNamespaces(ctx context.Context) (bool, error) {
	_, _, err := m.client.Namespaces().List(withContext(ctx))
	code := acl.StatusOf(err).Code
	switch {
	case err == nil || acl.IsDenied(err):
		return true, nil
	case code != http.StatusNotFound && code != http.StatusForbidden:
		return false, err
	case m.editionKnown.Load() && !m.transport.enterprise.Load():
		// The second question leaves an error in Consul's log, so it is not repeated.
		return false, nil
	}
	// A proxy in front of Consul may answer 404 or 403 to a path that it does not know. Only Consul itself says this.
	options := &api.QueryOptions{Namespace: defaultNamespace}
	_, _, err = m.client.Health().Service("consul", "", false, options.WithContext(ctx))
	if status := acl.StatusOf(err); status.Code == http.StatusBadRequest && strings.Contains(status.Body, "Enterprise") {
		return false, nil
	}
	return err == nil, err
}
