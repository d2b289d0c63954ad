package identity

import (
	"errors"
	"fmt"
)

// The reasons for which a Session is refused or ended, besides a DeniedError.
var (
	ErrUnknownToken = errors.New("the token in x-consul-token is not known to Consul (ACL not found)")
	// ErrRightsChanged is no refusal: the stream should be opened again.
	ErrRightsChanged = errors.New("the token's policies changed")
)

// anonymousAccessor is the accessor of Consul's anonymous token.
const anonymousAccessor = "00000000-0000-0000-0000-000000000002"

// DeniedError is a token that lacks a permission.
type DeniedError struct {
	// Accessor is empty when the agent has ACLs off, and only its servers judge.
	Accessor   string
	Permission string
}

func (e *DeniedError) Error() string {
	switch e.Accessor {
	case anonymousAccessor:
		return "no token was sent in x-consul-token, and the anonymous token lacks " + e.Permission
	case "":
		return "the token lacks " + e.Permission
	}
	return fmt.Sprintf("the token with accessor %q lacks %s", e.Accessor, e.Permission)
}

// IsDenied reports whether an error is a *DeniedError.
func IsDenied(err error) bool {
	_, denied := errors.AsType[*DeniedError](err)
	return denied
}
