package harness_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http/httptest"
	"syscall"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

var local h.Host

// serve hands each connection to a function and then closes it. It returns the address.
func serve(t *testing.T, handle func(*net.TCPConn)) string {
	listener := local.Listen(t, "127.0.0.1:0")
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			handle(conn.(*net.TCPConn))
			conn.Close()
		}
	}()
	return listener.Addr().String()
}

// answering reads a call before it answers, so that the close which follows is no reset.
func answering(text string) func(*net.TCPConn) {
	return func(conn *net.TCPConn) {
		_, _ = bufio.NewReader(conn).ReadString('\n')
		_, _ = io.WriteString(conn, text)
	}
}

func resetting(conn *net.TCPConn) {
	answering("")(conn)
	_ = conn.SetLinger(0)
}

// serveTLS makes a handshake that needs a client certificate, and then waits for the client to leave.
func serveTLS(t *testing.T) string {
	donor := httptest.NewTLSServer(nil)
	donor.Close()
	config := &tls.Config{Certificates: donor.TLS.Certificates, ClientAuth: tls.RequireAnyClientCert}
	return serve(t, func(conn *net.TCPConn) {
		_ = tls.Server(conn, config).Handshake()
		_, _ = io.Copy(io.Discard, conn)
	})
}

func pingTLS(address string, config *tls.Config) error {
	conn, err := tls.Dial("tcp", address, config)
	if err != nil {
		return err
	}
	defer conn.Close()
	return h.NewConn(conn).Ping("db")
}

// impatient is a connection whose deadlines have always passed for reading.
type impatient struct{ net.Conn }

func (c impatient) SetDeadline(time.Time) error { return c.SetReadDeadline(time.Unix(1, 0)) }

func TestClosedAndNobodyListensTellFailuresApart(t *testing.T) {
	const (
		closed  = "closed"
		nobody  = "nobody listens"
		neither = "neither"

		alert  = "\x15\x03\x01\x00\x02\x02\x46"
		header = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
	)
	ping := func(handle func(*net.TCPConn)) error { return local.Ping(serve(t, handle), "db") }
	get := func(handle func(*net.TCPConn)) error { return h.Get(serve(t, handle), "/").Err }
	connect := func(handle func(*net.TCPConn)) *h.Conn {
		conn, err := local.Connect(serve(t, handle))
		h.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	unused := h.Local(h.FreePort(t))
	reset := connect(resetting)
	silent := connect(func(conn *net.TCPConn) { _, _ = io.Copy(io.Discard, conn) })
	ours := connect(answering("db\n"))
	h.Check(t, ours.Close())
	unverified := &tls.Config{InsecureSkipVerify: true}

	for _, c := range []struct {
		name    string
		outcome error
		want    string
	}{
		{"a ping meets the end of the stream", ping(answering("")), closed},
		{"a request meets the end of the stream", get(answering("")), closed},
		{"a request is reset", get(resetting), closed},
		{"a ping is reset", reset.Ping("db"), closed},
		{"the next ping meets a broken pipe", reset.Ping("db"), closed},
		{"a handshake is cut", pingTLS(serve(t, func(*net.TCPConn) {}), unverified), closed},
		{"the server wants a certificate", pingTLS(serveTLS(t), unverified), closed},
		{"a plain ping gets a TLS alert", ping(answering(alert)), closed},
		{"a plain request gets a TLS alert", get(answering(alert)), closed},
		{"the close fails as well", errors.Join(ping(answering("")), syscall.EPIPE), closed},

		{"a ping to an unused port", local.Ping(unused, "db"), nobody},
		{"a request to an unused port", h.Get(unused, "/").Err, nobody},
		{"a handshake with an unused port", pingTLS(unused, unverified), nobody},

		{"a ping is answered", ping(answering("db\n")), neither},
		{"a request is answered", get(answering(header + "ok")), neither},
		{"another app answers", ping(answering("cache\n")), neither},
		{"another app answers and the close fails", errors.Join(ping(answering("cache\n")), syscall.EPIPE), neither},
		{"half a line answers", ping(answering("d")), neither},
		{"half a header answers", get(answering("HTTP/1.1 200 OK\r\n")), neither},
		{"half a body answers", get(answering(header + "o")), neither},
		{"the answer is not HTTP", get(answering("db\n")), neither},
		{"the call hangs", h.NewConn(impatient{silent.Conn}).Ping("db"), neither},
		{"the caller has closed the connection", ours.Ping("db"), neither},
		{"the caller distrusts the server", pingTLS(serveTLS(t), &tls.Config{}), neither},
		{"the address has no port", local.Ping("127.0.0.1", "db"), neither},
	} {
		if got := h.Closed(c.outcome); (got == nil) != (c.want == closed) {
			t.Errorf("%s: Closed(%v) is %v, but the case is %q", c.name, c.outcome, got, c.want)
		}
		if got := h.NobodyListens(c.outcome); (got == nil) != (c.want == nobody) {
			t.Errorf("%s: NobodyListens(%v) is %v, but the case is %q", c.name, c.outcome, got, c.want)
		}
	}
}
