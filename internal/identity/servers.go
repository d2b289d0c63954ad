package identity

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
)

// This file asks Consul's servers, for what an agent with a wrong ACL config would say yes to.

// serverACLsFreshFor is how long the servers are believed to have ACLs on or off. Changing that takes their restart.
const serverACLsFreshFor = 10 * time.Second

// serverACLs is the last answer of serversEnforceACLs.
type serverACLs struct {
	// mu is held while the servers are asked, so that streams which open together share one question.
	mu       sync.Mutex
	enforced bool
	// askedAt is zero until the first answer.
	askedAt time.Time
}

// serversEnforceACLs reports whether the servers have ACLs on. While they are away, their last answer stands.
func (c *consul) serversEnforceACLs(ctx context.Context) (bool, error) {
	last := &c.servers
	last.mu.Lock()
	defer last.mu.Unlock()
	if time.Since(last.askedAt) < serverACLsFreshFor {
		return last.enforced, nil
	}
	// Only servers with ACLs off take a token that does not exist.
	err := c.readAsOperator(ctx, "xds-probe-"+rand.Text())
	switch {
	case err == nil || errors.Is(err, ErrUnknownToken):
		last.enforced = err != nil
	case last.askedAt.IsZero():
		return false, err
	}
	last.askedAt = time.Now()
	return last.enforced, nil
}

// readAsOperator makes a request that any server answers only to a token with operator:read.
func (c *consul) readAsOperator(ctx context.Context, secret string) error {
	return ask(ctx, c.slots, secret, func(options *api.QueryOptions) error {
		options.AllowStale = true
		_, err := c.client.Operator().RaftGetConfiguration(options)
		return err
	})
}
