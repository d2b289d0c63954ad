package harness

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// callTimeout ends a call that hangs.
const callTimeout = 25 * time.Second

// Request is an HTTP/1.1 request, whose path is sent exactly as written.
type Request struct {
	Host                    Host
	Address                 string
	Method, Path, Authority string
	// Headers are "Name: value" lines.
	Headers []string
	Body    string
}

// Reply is the outcome of a Request.
type Reply struct {
	Err    error
	Status int
	Header http.Header
	Body   string
	// Closes is set when the server has said that the connection ends.
	Closes bool
	// Seen is filled in if an App answered.
	Seen Seen
}

// Get makes a request on a new connection.
func Get(address, path string, headers ...string) Reply {
	return Request{Address: address, Path: path, Headers: headers}.Do()
}

// Do makes the request on a new connection.
func (r Request) Do() Reply {
	conn, err := r.Host.Connect(r.Address)
	if err != nil {
		return Reply{Err: err}
	}
	defer conn.Close()
	return conn.Do(r)
}

// Is returns an error unless the reply has the status.
func (r Reply) Is(status int) error {
	if r.Err == nil && r.Status != status {
		return fmt.Errorf("got %d, want %d: %.300s", r.Status, status, r.Body)
	}
	return r.Err
}

// From returns an error unless the app answered with 200.
func (r Reply) From(app string) error {
	if err := r.Is(http.StatusOK); err != nil || r.Seen.App == app {
		return err
	}
	return fmt.Errorf("%q answered, want %q", r.Seen.App, app)
}

// Conn is a connection that is held across calls.
type Conn struct {
	net.Conn
	reader *bufio.Reader
}

// Connect opens a connection from the host.
func (h Host) Connect(address string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	conn, err := h.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return NewConn(conn), nil
}

// NewConn wraps a connection, such as one with TLS.
func NewConn(conn net.Conn) *Conn { return &Conn{conn, bufio.NewReader(conn)} }

// call sends some text, and waits for the answer to begin.
func (c *Conn) call(text string) error {
	if err := c.SetDeadline(time.Now().Add(callTimeout)); err != nil {
		return err
	}
	if _, err := io.WriteString(c, text); err != nil {
		return err
	}
	return c.awaitAnswer()
}

// Do makes a request on the connection.
func (c *Conn) Do(r Request) Reply {
	lines := append([]string{
		fmt.Sprintf("%s %s HTTP/1.1", cmp.Or(r.Method, http.MethodGet), cmp.Or(r.Path, "/")), "Host: " + cmp.Or(r.Authority, "app"),
	}, r.Headers...)
	if r.Body != "" {
		lines = append(lines, fmt.Sprintf("Content-Length: %d", len(r.Body)))
	}
	if err := c.call(strings.Join(lines, "\r\n") + "\r\n\r\n" + r.Body); err != nil {
		return Reply{Err: err}
	}
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return Reply{Err: badAnswer(err)}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	reply := Reply{
		Err:    badAnswer(err),
		Status: response.StatusCode,
		Header: response.Header,
		Body:   string(body),
		Closes: response.Close,
	}
	_ = json.Unmarshal(body, &reply.Seen) // not every answer is an App's
	return reply
}

// Ping sends a line and returns an error unless the named TCP app answers.
func (c *Conn) Ping(app string) error {
	if err := c.call("ping\n"); err != nil {
		return err
	}
	line, err := c.reader.ReadString('\n')
	if err == nil && line != app+"\n" {
		return fmt.Errorf("%q answered, want %q", line, app)
	}
	return badAnswer(err)
}

// Ping does so on a new connection.
func (h Host) Ping(address, app string) error {
	conn, err := h.Connect(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Ping(app)
}
