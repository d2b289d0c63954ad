package ads

import (
	"context"
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
)

var errClientGone = errors.New("the client went away")

// These ask the client to reconnect, and are no refusals.
var (
	errDraining         = status.Error(codes.Unavailable, "this server is shutting down")
	errConsulLost       = status.Error(codes.Unavailable, "this server has lost contact with Consul")
	errReplaced         = status.Error(codes.Unavailable, "the proxy's registration was replaced")
	errRegistered       = status.Error(codes.Unavailable, "a proxy with this ID was registered")
	errOwnProxyAppeared = status.Error(codes.Unavailable, "a proxy with this ID was registered at the client's address")

	errRelayChoiceChanged = status.Error(codes.Unavailable,
		"the choice between serving this proxy and relaying it to Consul has changed")
)

// These refuse a client for its node.
var (
	errNoNodeID     = status.Error(codes.InvalidArgument, "the first request has neither node.id nor node.metadata.xds")
	errNodeTooLarge = exhausted("node.id and node.metadata may hold at most %d bytes", maxMetadataBytes)

	// Envoy would take ResourceExhausted for a passing state, and log nothing for 30 s.
	errIdentityTooLong = status.Errorf(codes.InvalidArgument,
		"the name of the service that a proxy acts as may hold at most %d bytes", mesh.MaxNameBytes)
)

// exhausted returns the error for a client that is over a limit.
func exhausted(format string, args ...any) error {
	return status.Errorf(codes.ResourceExhausted, format, args...)
}

// receiveError is a failure to read the client's next request.
type receiveError struct {
	cause error
}

func newReceiveError(err error) error { return receiveError{transportError(err)} }

func (e receiveError) Error() string { return e.cause.Error() }

// transportError turns gRPC's ways of saying that the connection is gone into errClientGone.
func transportError(err error) error {
	switch status.Code(err) {
	case codes.Canceled, codes.Unavailable, codes.DeadlineExceeded:
		return errClientGone
	default:
		return err
	}
}

// isOrdinaryEnd reports whether a stream ended with nothing wrong. A proxy that simply goes away is not an error.
func isOrdinaryEnd(err error) bool {
	return err == nil ||
		errors.Is(err, errClientGone) ||
		errors.Is(err, io.EOF) ||
		errors.Is(err, context.Canceled) ||
		errors.Is(err, context.DeadlineExceeded)
}

// codeOf returns the gRPC code of the error that ended a stream.
func codeOf(err error) codes.Code {
	switch {
	case identity.IsDenied(err):
		return codes.PermissionDenied
	case errors.Is(err, identity.ErrUnknownToken):
		return codes.Unauthenticated
	case errors.Is(err, identity.ErrRightsChanged):
		return codes.Unavailable
	}
	return status.Code(err)
}

func isTokenRefusal(code codes.Code) bool {
	return code == codes.PermissionDenied || code == codes.Unauthenticated
}

// causeOf returns the Cause of a refusal.
func causeOf(err error) Cause {
	switch {
	case isTokenRefusal(codeOf(err)):
		return TokenRefused
	case errors.Is(err, errNoNodeID), errors.Is(err, errNodeTooLarge), errors.Is(err, errIdentityTooLong):
		return InvalidNode
	}
	return OtherCause
}
