package selftest

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"time"
)

// callTimeout ends a call that hangs, so that it is tried again.
const callTimeout = 3 * time.Second

// errClosed is a connection that was accepted, and then ended without an answer. That is how Envoy denies on TCP.
var errClosed = errors.New("the connection was closed without an answer")

// serveApp answers every line or request with the service's name, until the listener is closed.
func serveApp(listener net.Listener, s *service) {
	if s.protocol == "http" {
		answer := func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, s.name) }
		server := http.Server{Handler: http.HandlerFunc(answer), ReadHeaderTimeout: callTimeout}
		_ = server.Serve(listener) // it ends with the listener
		return
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			for lines := bufio.NewScanner(conn); lines.Scan(); {
				fmt.Fprintln(conn, s.name)
			}
		}()
	}
}

// ping sends a line on a new connection, and returns an error unless the service's app answers.
func ping(ctx context.Context, port int, want *service) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", local(port).String())
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	var answer string
	_, err = io.WriteString(conn, "ping\n")
	if err == nil {
		answer, err = bufio.NewReader(io.LimitReader(conn, 200)).ReadString('\n')
	}
	ended := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
	switch {
	case answer != "":
		return checkAnswer(answer, want)
	case ended:
		return errClosed
	}
	return err
}

// getURL makes a request on a new connection, past any proxy that the environment names.
func getURL(ctx context.Context, url string, security *tls.Config) (status int, body string, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: security}).RoundTrip(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	return response.StatusCode, strings.TrimSpace(string(content)), err
}

// expectStatus returns the body of an answer with that status.
func expectStatus(ctx context.Context, port int, path string, want int) (string, error) {
	status, body, err := getURL(ctx, "http://"+local(port).String()+path, nil)
	if err == nil && status != want {
		err = fmt.Errorf("got %d %.200q, not %d", status, body, want)
	}
	if err != nil {
		return "", fmt.Errorf("GET %s: %w", path, err)
	}
	return body, nil
}

// expectApp returns an error unless the service's app answers a request.
func expectApp(ctx context.Context, port int, path string, want *service) error {
	body, err := expectStatus(ctx, port, path, http.StatusOK)
	if err != nil {
		return err
	}
	return checkAnswer(body, want)
}

func checkAnswer(answer string, want *service) error {
	answer = strings.TrimSpace(answer)
	if answer != want.name {
		return fmt.Errorf("%.100q answered, not %q", answer, want.name)
	}
	return nil
}
