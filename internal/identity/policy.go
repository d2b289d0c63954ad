package identity

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/xds/xds/internal/acl"
)

// MissingPolicy returns the rules that the server's own token lacks, or "". With too few rights Consul leaves rows out
// and says nothing.
func (a *Authority) MissingPolicy(ctx context.Context) (string, error) {
	secret := a.consul.config.Token
	described, err := a.consul.describe(ctx, secret)
	if err != nil {
		return "", err
	}
	a.operators.setACLsOff(described.aclsOff())
	if !described.agentJudges() {
		return "", nil
	}
	var missing []string
	for _, resource := range []string{"service", "node"} {
		// Only a rule for all names covers a random one.
		probe := acl.Permission{Resource: resource, Segment: "xds-probe-" + rand.Text(), Access: "read"}
		allowed, err := a.consul.allows(ctx, secret, probe)
		if err != nil {
			return "", err
		}
		if !allowed {
			missing = append(missing, fmt.Sprintf(`%s_prefix "" { policy = "read" }`, resource))
		}
	}
	return strings.Join(missing, " "), nil
}
