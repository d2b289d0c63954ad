package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/xds/xds/internal/acl"
)

// operatorMemory is how long a verdict stands in while Consul gives none. Diagnosis is needed most in an outage.
const operatorMemory = time.Hour

// MayOperate returns an error unless ACLs are off or the token has operator:read. Like a stream's, the token is checked
// again after RecheckEvery.
func (a *Authority) MayOperate(ctx context.Context, secret string) error {
	secret, err := cleanSecret(secret)
	if err != nil {
		return err
	}
	if a.operators.allowedWithin(secret, a.options.RecheckEvery) {
		return nil
	}
	aclsOff, err := a.consul.checkOperator(ctx, secret)
	switch {
	case aclsOff:
		a.operators.record(secret, anyoneAllowed)
		return nil
	case err == nil:
		a.operators.record(secret, operatorAllowed)
		return nil
	case IsDenied(err) || errors.Is(err, ErrUnknownToken):
		a.operators.record(secret, operatorRefused)
		return err
	case a.operators.allowedWithin(secret, operatorMemory) || a.operators.aclsWereOff():
		return nil
	}
	return fmt.Errorf("the token cannot be checked while Consul is away (%w); "+
		"use one that this server has seen in the last hour, or read its log", err)
}

// checkOperator returns an error unless ACLs are off or the token has operator:read.
func (c *consul) checkOperator(ctx context.Context, secret string) (aclsOff bool, err error) {
	described, err := c.describe(ctx, secret)
	if err != nil {
		return false, err
	}
	if described.aclsOff() {
		return true, nil
	}
	err = c.readAsOperator(ctx, secret)
	if acl.IsDenied(err) {
		err = &DeniedError{Accessor: described.accessor, Permission: "operator:read"}
	}
	return false, err
}

// operatorVerdict is Consul's answer on whether a token may use the admin port.
type operatorVerdict int

const (
	operatorRefused operatorVerdict = iota
	operatorAllowed
	// anyoneAllowed means that ACLs are off.
	anyoneAllowed
)

// operatorVerdicts remembers which tokens may use the admin port.
type operatorVerdicts struct {
	mu sync.Mutex
	// allowedAt holds when each secret was last found good enough.
	allowedAt map[string]time.Time
	// aclsOffAt is the time of the last verdict, if that was anyoneAllowed.
	aclsOffAt time.Time
}

// record replaces what is known about a secret, and about whether ACLs are off.
func (o *operatorVerdicts) record(secret string, verdict operatorVerdict) {
	o.mu.Lock()
	defer o.mu.Unlock()
	maps.DeleteFunc(o.allowedAt, func(_ string, at time.Time) bool { return time.Since(at) > operatorMemory })
	delete(o.allowedAt, secret)
	o.aclsOffAt = time.Time{}
	switch verdict {
	case operatorAllowed:
		o.allowedAt[secret] = time.Now()
	case anyoneAllowed:
		o.aclsOffAt = time.Now()
	case operatorRefused:
	}
}

// setACLsOff records whether ACLs are known to be off, when no operator's token was in question.
func (o *operatorVerdicts) setACLsOff(off bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.aclsOffAt = time.Time{}
	if off {
		o.aclsOffAt = time.Now()
	}
}

// allowedWithin reports whether a verdict that is younger than age lets a secret in.
func (o *operatorVerdicts) allowedWithin(secret string, age time.Duration) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return time.Since(o.allowedAt[secret]) < age || time.Since(o.aclsOffAt) < age
}

// aclsWereOff reports whether the last verdict, however old, was that ACLs are off.
func (o *operatorVerdicts) aclsWereOff() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !o.aclsOffAt.IsZero()
}
