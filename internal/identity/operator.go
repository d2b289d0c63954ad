package identity

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"
)

// operatorMemory is how long a verdict stands in while Consul gives none. Diagnosis is needed most in an outage.
const operatorMemory = time.Hour

// anyone is the key of the verdict that ACLs are off. No secret is empty.
const anyone = ""

// MayOperate returns an error unless ACLs are off or the token has operator:read. Like a stream's, the token is checked
// again after RecheckEvery.
func (a *Authority) MayOperate(ctx context.Context, secret string) error {
	secret, err := cleanSecret(secret)
	if err != nil || a.operatorWithin(secret, a.options.RecheckEvery) {
		return err
	}
	described, err := a.consul.describe(ctx, secret)
	allowed := described.accessor == ""
	if err == nil && !allowed {
		allowed, err = a.consul.allows(ctx, secret, "operator", "", "read")
	}
	switch {
	case err == nil || errors.Is(err, ErrUnknownToken):
		a.noteOperator(secret, err == nil && allowed, err == nil && described.accessor == "")
	case a.operatorWithin(secret, operatorMemory), a.aclsWereOff():
		return nil
	default:
		return fmt.Errorf("the token cannot be checked while Consul is away (%w); use one that this server has seen in the last hour, or read its log", err)
	}
	if err == nil && !allowed {
		return &DeniedError{Accessor: described.accessor, Permission: "operator:read"}
	}
	return err
}

func (a *Authority) operatorWithin(secret string, age time.Duration) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(a.operators[secret]) < age || time.Since(a.operators[anyone]) < age
}

func (a *Authority) aclsWereOff() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !a.operators[anyone].IsZero()
}

func (a *Authority) noteOperator(secret string, allowed, aclsOff bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.operators, func(key string, at time.Time) bool {
		return key == secret || key == anyone || time.Since(at) > operatorMemory
	})
	if aclsOff {
		a.operators[anyone] = time.Now()
	} else if allowed {
		a.operators[secret] = time.Now()
	}
}
