package identity

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/mesh"
)

// maxTokenChecks bounds the concurrent questions about tokens, which count against the agent's connection limit.
const maxTokenChecks = 8

// consul asks Consul's agent questions with the token that they are about, never with ours in its place.
type consul struct {
	config *api.Config
	client *api.Client
	// slots bounds the questions about tokens.
	slots *semaphore.Weighted
	// remoteSlots bounds those to other datacenters, which may hang.
	remoteSlots *semaphore.Weighted
	servers     serverACLs
}

// ask runs one request with a token, after waiting for one of the slots.
func ask(ctx context.Context, slots *semaphore.Weighted, secret string, request func(*api.QueryOptions) error) error {
	if err := slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer slots.Release(1)
	options := &api.QueryOptions{Token: secret}
	err := request(options.WithContext(ctx))
	if acl.IsUnknownToken(err) {
		return ErrUnknownToken
	}
	return err
}

// description is what Consul says about a token.
type description struct {
	// accessor is the token's public ID. It is empty when the agent has ACLs off.
	accessor string
	// scope is equal for tokens that may read the same services. It is empty when any token may read them all.
	scope string
}

// agentJudges reports whether the agent can say what the token may do.
func (d description) agentJudges() bool { return d.accessor != "" }

// aclsOff reports whether not even the servers have ACLs on.
func (d description) aclsOff() bool { return d.scope == unrestrictedScope }

func (c *consul) describe(ctx context.Context, secret string) (description, error) {
	described, _, err := c.describeWithRights(ctx, secret)
	return described, err
}

// describeWithRights also returns those of the token's rights that follow from the token alone.
func (c *consul) describeWithRights(ctx context.Context, secret string) (description, []writeRight, error) {
	const consistent = false
	token, err := c.readToken(ctx, secret, consistent)
	if err == nil {
		return descriptionOf(token), evidentRights(token), nil
	}
	if !acl.IsOff(err) {
		return description{}, nil, err
	}
	// An agent can have ACLs off while its servers enforce them.
	enforced, err := c.serversEnforceACLs(ctx)
	if err != nil || !enforced {
		return description{}, nil, err
	}
	return description{scope: digest(secret)}, nil, nil
}

// readToken needs an agent with ACLs on. A consistent read waits until the server has all of its state.
func (c *consul) readToken(ctx context.Context, secret string, consistent bool) (token *api.ACLToken, err error) {
	err = ask(ctx, c.slots, secret, func(options *api.QueryOptions) (err error) {
		options.RequireConsistent = consistent
		token, _, err = c.client.ACL().TokenReadSelf(options)
		return err
	})
	return token, err
}

func descriptionOf(token *api.ACLToken) description {
	return description{accessor: token.AccessorID, scope: scopeOf(token)}
}

// evidentRights returns the rights of a token's service identities, unless some policy could deny them. That may also
// be a default one of its namespace.
func evidentRights(token *api.ACLToken) (rights []writeRight) {
	if len(token.Policies)+len(token.Roles)+len(token.TemplatedPolicies) > 0 || token.Namespace != "" {
		return nil
	}
	for _, identity := range token.ServiceIdentities {
		if len(identity.Datacenters) == 0 {
			rights = append(rights, writeRight{service: identity.ServiceName})
		}
	}
	return rights
}

// scopeOf returns a digest of all that decides which services a token may read.
func scopeOf(token *api.ACLToken) string {
	var grants []string
	for _, link := range slices.Concat(token.Policies, token.Roles) {
		grants = append(grants, link.ID)
	}
	// Every service identity reads all services, so its name matters only against a policy that denies some.
	onlyIdentities := len(grants)+len(token.TemplatedPolicies) == 0
	for _, identity := range token.ServiceIdentities {
		if onlyIdentities {
			grants = append(grants, digest(identity.Datacenters))
		} else {
			grants = append(grants, digest(identity))
		}
	}
	slices.Sort(grants)
	grants = slices.Compact(grants)
	return digest(grants, token.NodeIdentities, token.TemplatedPolicies, token.Local, token.Namespace, token.Partition)
}

func digest(values ...any) string {
	encoded, _ := json.Marshal(values) // plain data always encodes
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}

// allows asks whether a token has a permission. The leaf endpoint cannot stand in for this: the agent serves a cached
// leaf to a token that has been deleted.
func (c *consul) allows(ctx context.Context, secret string, p acl.Permission) (allowed bool, err error) {
	err = ask(ctx, c.slots, secret, func(options *api.QueryOptions) (err error) {
		allowed, err = acl.Allows(c.config, options, p)
		return err
	})
	return allowed, err
}

// readable returns the lower-case names that a token may read in a datacenter. Those that are wanted in another one
// need not exist there yet.
func (c *consul) readable(
	ctx context.Context, secret, datacenter string, wanted []string,
) (names map[string]bool, err error) {
	slots := c.slots
	if datacenter != localDatacenter {
		slots = c.remoteSlots
	}
	err = ask(ctx, slots, secret, func(options *api.QueryOptions) error {
		options.Datacenter = datacenter
		options.RequireConsistent = true
		services, meta, err := c.client.Catalog().Services(options)
		names = make(map[string]bool, len(services))
		for name := range services {
			names[strings.ToLower(name)] = true
		}
		// ACLs go by the spelling, so a name that is left out may be hidden although its lower case is allowed.
		if err != nil || datacenter == localDatacenter || meta.ResultsFilteredByACLs {
			return err
		}
		for _, name := range wanted {
			if !names[name] && err == nil {
				names[name], err = acl.Allows(c.config, options, acl.Permission{Resource: "service", Segment: name, Access: "read"})
			}
		}
		return err
	})
	return names, err
}

// agentLeaf returns a service's leaf from the agent, which makes the key and has the servers sign it.
func (c *consul) agentLeaf(ctx context.Context, slots *semaphore.Weighted, key leafKey) (leaf mesh.Leaf, err error) {
	err = ask(ctx, slots, key.token.secret, func(options *api.QueryOptions) error {
		cert, _, err := c.client.Agent().ConnectCALeaf(key.right.service, options)
		if err == nil {
			leaf = mesh.Leaf{CertPEM: cert.CertPEM, KeyPEM: mesh.Secret(cert.PrivateKeyPEM)}
		}
		return err
	})
	if acl.IsDenied(err) {
		err = key.token.lacks(key.right)
	}
	return leaf, err
}
