package catalog

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
)

const (
	// tokenDelay is how long a token or its rights may take to appear: both replicate, and are often made a moment
	// late.
	tokenDelay = 10 * time.Second
	// forever is the retryFor of an error that waiting can cure.
	forever time.Duration = -1
)

// readPolicy is the ACL policy that a Mirror's token needs.
const readPolicy = `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`

// setupError is why Consul cannot be used, and what to do about it.
type setupError struct {
	kind  setupErrorKind
	cause string
	fix   string
	// retryFor is how long to keep trying at the start.
	retryFor time.Duration
}

// setupErrorKind tells apart the errors that have different fixes. Each gets its full retryFor.
type setupErrorKind int

const (
	noAnswer setupErrorKind = iota + 1
	notReady
	tooBusy
	notConsul
	speaksHTTP
	speaksHTTPS
	untrustedCertificate
	needsClientCertificate
	tokenRefused
	forbiddenOnTheWay
	servicesUnreadable
	nodesUnreadable
	noDefaultDeny
	agentUnreadable
	intentionsUnreadable
	joining
)

func (e *setupError) Error() string { return e.cause + "; " + e.fix }

// clientRefusal matches the TLS alerts with which a server turns a client's certificate down.
var clientRefusal = regexp.MustCompile(
	`remote error: tls: (certificate required|bad certificate|unknown certificate authority|expired certificate)`)

// explainError finds the cause and the fix of an error from the Consul that config leads to.
func explainError(config *api.Config, err error) *setupError {
	if known, ok := errors.AsType[*setupError](err); ok {
		return known
	}
	const addressSetting = "CONSUL_HTTP_ADDR or --consul-addr"
	consul := "Consul at " + config.Scheme + "://" + config.Address
	status := acl.StatusOf(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	urlErr, unanswered := errors.AsType[*url.Error](err)
	if unanswered {
		err = urlErr.Err
	}
	text := strings.Join(strings.Fields(fmt.Sprintf("%.200s", err)), " ")
	notHTTP := strings.Contains(text, "malformed HTTP")
	refusesClient := clientRefusal.MatchString(text)
	switch {
	case errors.Is(err, http.ErrSchemeMismatch):
		return &setupError{
			kind:  speaksHTTP,
			cause: consul + " speaks plain HTTP",
			fix:   "use http:// in " + addressSetting + " and unset CONSUL_HTTP_SSL",
		}
	case strings.Contains(status.Body, "HTTP request to an HTTPS server"):
		return &setupError{
			kind:  speaksHTTPS,
			cause: consul + " speaks HTTPS",
			fix:   "use https:// in " + addressSetting,
		}
	case untrusted:
		return &setupError{
			kind:  untrustedCertificate,
			cause: "the certificate of " + consul + " is not trusted: " + text,
			fix:   "set CONSUL_CACERT to its CA, and CONSUL_TLS_SERVER_NAME to a name in it",
		}
	case refusesClient && config.TLSConfig.CertFile != "":
		return &setupError{
			kind:  needsClientCertificate,
			cause: consul + " does not accept the client certificate " + config.TLSConfig.CertFile,
			fix:   "use one that the agent's CA has signed, and that has not expired",
		}
	case refusesClient:
		return &setupError{
			kind:  needsClientCertificate,
			cause: consul + " wants a client certificate",
			fix:   "set CONSUL_CLIENT_CERT and CONSUL_CLIENT_KEY",
		}
	case acl.IsRefusal(err):
		return &setupError{
			kind:  tokenRefused,
			cause: consul + " refuses the token: " + text,
			fix: "set CONSUL_HTTP_TOKEN or --consul-token-file to the SecretID of a token with the policy: " +
				readPolicy,
			retryFor: tokenDelay,
		}
	case status.Code == http.StatusForbidden:
		return &setupError{
			kind:     forbiddenOnTheWay,
			cause:    "something other than the ACLs of " + consul + " forbids the request: " + text,
			fix:      "check any proxy in between, and the agent's http_config.block_endpoints",
			retryFor: forever,
		}
	case isRateLimit(status.Code, status.Body):
		return &setupError{
			kind:     tooBusy,
			cause:    "the servers of " + consul + " limit the rate of requests: " + text,
			fix:      "if this lasts, raise their limits.request_limits.read_rate",
			retryFor: forever,
		}
	case status.Code == http.StatusTooManyRequests:
		return &setupError{
			kind:     tooBusy,
			cause:    consul + " takes no more requests for now: " + text,
			fix:      "if this lasts, use its HTTPS port, or raise its limits.http_max_conns_per_client",
			retryFor: forever,
		}
	case status.Code >= http.StatusInternalServerError:
		return &setupError{
			kind:     notReady,
			cause:    consul + " is not ready: " + text,
			fix:      "if this lasts, check that the servers have a leader",
			retryFor: forever,
		}
	case unanswered && !notHTTP, errors.Is(err, context.DeadlineExceeded):
		return &setupError{
			kind:     noAnswer,
			cause:    consul + " does not answer: " + text,
			fix:      "start Consul, or correct " + addressSetting,
			retryFor: forever,
		}
	}
	return &setupError{
		kind:  notConsul,
		cause: "the server at " + config.Address + " is not Consul's HTTP API: " + text,
		fix:   "correct " + addressSetting + "; the usual ports are 8500 for HTTP and 8501 for HTTPS",
	}
}
