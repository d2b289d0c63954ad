package catalog

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"
)

// idleTimeout is short because an idle connection counts against the agent's limit too.
const idleTimeout = 2 * time.Second

// tunePool sets up the connections to Consul.
func tunePool(pool *http.Transport, settings *Settings) {
	pool.DisableKeepAlives = false
	pool.MaxConnsPerHost = settings.Connections()
	pool.MaxIdleConnsPerHost = otherConnections / 2
	pool.IdleConnTimeout = idleTimeout
	// The agent is near, and compressing would hold up each answer.
	pool.DisableCompression = true
	// On HTTP/2 a request that times out leaves its dead connection in use.
	pool.HTTP2 = &http.HTTP2Config{SendPingTimeout: lostAfter, PingTimeout: lostAfter}

	dial := pool.DialContext
	if dial == nil {
		dial = new(net.Dialer).DialContext
		// A dialer of our own would otherwise turn HTTP/2 off.
		pool.ForceAttemptHTTP2 = pool.ForceAttemptHTTP2 || pool.TLSClientConfig == nil
	}
	pool.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		asked := make(chan struct{})
		return &askFirstConn{Conn: conn, asked: asked, markAsked: sync.OnceFunc(func() { close(asked) })}, nil
	}
}

// askFirstConn reads nothing until it has written. An agent with no connections left sends its 429 at once, and a gRPC
// port its settings. If that comes before the request has gone, net/http reports neither, but an error of its own.
type askFirstConn struct {
	net.Conn
	asked     <-chan struct{}
	markAsked func()
}

func (c *askFirstConn) Read(data []byte) (int, error) {
	<-c.asked
	return c.Conn.Read(data)
}

func (c *askFirstConn) Write(data []byte) (int, error) {
	defer c.markAsked()
	return c.Conn.Write(data)
}

func (c *askFirstConn) Close() error {
	defer c.markAsked()
	return c.Conn.Close()
}

// withoutPool returns a transport like next that makes a new connection for each request.
func withoutPool(next http.RoundTripper) http.RoundTripper {
	pool, ok := next.(*http.Transport)
	if !ok {
		return next
	}
	single := pool.Clone()
	single.DisableKeepAlives = true
	return single
}
