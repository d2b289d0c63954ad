// Package acl tells the verdicts of Consul's ACLs from other errors, and asks for them. A status alone is no verdict: a
// proxy in front of Consul can answer 403 too, and that is an outage.
package acl

import (
	"errors"
	"net/http"
	"strings"

	"github.com/hashicorp/consul/api"
)

// ErrDenied is an error for which IsDenied holds.
var ErrDenied error = api.StatusError{Code: http.StatusForbidden, Body: "Permission denied"}

// StatusOf returns the HTTP status and body behind an error of the Consul client, or zero.
func StatusOf(err error) api.StatusError {
	status, _ := errors.AsType[api.StatusError](err)
	return status
}

// IsUnknownToken reports whether Consul does not know a request's token.
func IsUnknownToken(err error) bool { return says(err, http.StatusForbidden, "ACL not found") }

// IsDenied reports whether Consul knows a request's token, and finds that it lacks a permission.
func IsDenied(err error) bool { return says(err, http.StatusForbidden, "Permission denied") }

// IsRefusal reports either of those.
func IsRefusal(err error) bool { return IsUnknownToken(err) || IsDenied(err) }

// IsOff reports whether the agent refused a request about a token because it has ACLs off.
func IsOff(err error) bool { return strings.Contains(StatusOf(err).Body, "ACL support disabled") }

func says(err error, code int, words string) bool {
	status := StatusOf(err)
	// Consul answers in plain text, and a web server's error page may hold any words.
	isPage := strings.HasPrefix(strings.TrimSpace(status.Body), "<")
	return status.Code == code && !isPage && strings.Contains(status.Body, words)
}
