package fleet

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/xds/xds/internal/mesh"
)

// maxAnswerBytes holds the status of a hundred thousand proxies.
const maxAnswerBytes = 256 << 20

// Port is the way to a server's admin port.
type Port struct {
	// Address is as it was given.
	Address string
	base    *url.URL
	// socket is the path of a unix socket.
	socket string
}

// ParsePort reads HOST:PORT, a URL or unix://PATH. The first form means TLS if secure is set.
func ParsePort(address string, secure bool) (Port, error) {
	port := Port{Address: strings.TrimSpace(address)}
	scheme, rest, hasScheme := strings.Cut(strings.TrimRight(port.Address, "/"), "://")
	if !hasScheme {
		scheme, rest = "http", scheme
	}
	switch scheme = strings.ToLower(scheme); {
	case scheme == "unix":
		scheme, rest, port.socket = "http", "localhost", rest
	case scheme == "tls" || secure && !hasScheme:
		scheme = "https"
	}
	base, err := url.Parse(scheme + "://" + rest)
	if err != nil || base.Host == "" || scheme != "http" && scheme != "https" {
		return port, fmt.Errorf("%q is not HOST:PORT, a URL or unix://PATH", address)
	}
	if number, _ := strconv.Atoi(base.Port()); base.Port() != "" && !mesh.IsPort(number) {
		return port, fmt.Errorf("has the port %.20s; a port is from 1 to 65535", base.Port())
	}
	port.base = base
	return port, nil
}

// UsesTLS reports whether the server is verified before it is sent anything.
func (p Port) UsesTLS() bool { return p.base.Scheme == "https" }

// IsLocal reports whether what is sent there stays on this machine.
func (p Port) IsLocal() bool {
	ip, _ := netip.ParseAddr(p.base.Hostname())
	return ip.IsLoopback() || strings.EqualFold(p.base.Hostname(), "localhost")
}

// Client makes requests to one Port.
type Client struct {
	port Port
	http *http.Client
}

// NewClient verifies a server with config, or if that is nil with the system's CAs and the address's own host.
func NewClient(port Port, config *tls.Config) *Client {
	transport := &http.Transport{TLSClientConfig: config, IdleConnTimeout: 30 * time.Second}
	if port.socket != "" {
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", port.socket)
		}
	}
	return &Client{port: port, http: &http.Client{
		Transport: transport,
		// A redirect would carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Question is a request to an admin port.
type Question struct {
	Path  string
	Query url.Values
	Token string
	// Body, if not nil, is posted as JSON.
	Body any
}

// Answer is the response to a Question.
type Answer struct {
	Status int
	Body   []byte
}

// Ask returns an error only if there is no answer.
func (c *Client) Ask(ctx context.Context, question Question) (Answer, error) {
	method, body := http.MethodGet, []byte(nil)
	if question.Body != nil {
		method = http.MethodPost
		body, _ = json.Marshal(question.Body) // it is plain data
	}
	target := c.port.base.JoinPath(question.Path)
	target.RawQuery = question.Query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("X-Consul-Token", question.Token)
	response, err := c.http.Do(request)
	if err != nil {
		return Answer{}, cmp.Or(errors.Unwrap(err), err)
	}
	defer response.Body.Close()
	body, err = io.ReadAll(http.MaxBytesReader(nil, response.Body, maxAnswerBytes))
	return Answer{Status: response.StatusCode, Body: body}, err
}

// RefusalError is the error with which a server has answered.
type RefusalError struct {
	Status  int
	Message string
}

func (e *RefusalError) Error() string { return e.Message }

// ErrNeedsTLS and ErrNotAdminPort are the errors of an Answer that no admin route gave.
var (
	ErrNeedsTLS     = errors.New("it speaks TLS")
	ErrNotAdminPort = errors.New("it is not the admin port of xds, or that of an older version")
)

// Decode reads the JSON of an answer into a value.
func (a Answer) Decode(value any) error {
	if a.Status == http.StatusOK && json.Unmarshal(a.Body, value) == nil {
		return nil
	}
	var failure struct{ Error string }
	_ = json.Unmarshal(a.Body, &failure) // a body that is not JSON has no Error
	switch {
	case failure.Error != "":
		return &RefusalError{Status: a.Status, Message: failure.Error}
	case a.Status == http.StatusBadRequest && bytes.Contains(a.Body, []byte("HTTPS server")):
		return ErrNeedsTLS
	}
	return fmt.Errorf("%w (status %d)", ErrNotAdminPort, a.Status)
}
