package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
)

// socketPath returns the path of a unix://PATH address.
func socketPath(address string) (string, bool) {
	const scheme = "unix://"
	if len(address) < len(scheme) || !strings.EqualFold(address[:len(scheme)], scheme) {
		return "", false
	}
	return address[len(scheme):], true
}

// listen opens HOST:PORT or unix://PATH. Flag names the option to blame.
func listen(ctx context.Context, flag, address string) (net.Listener, error) {
	network, address := "tcp", strings.TrimSpace(address)
	if path, ok := socketPath(address); ok {
		network, address = "unix", path
		removeStaleSocket(ctx, path)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another address with --%s", address, flag)
	case err != nil:
		return nil, fmt.Errorf("%w; give --%s a local HOST:PORT or unix://PATH", err, flag)
	}
	return listener, nil
}

// removeStaleSocket clears what a killed server left behind, and nothing else.
func removeStaleSocket(ctx context.Context, path string) {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // if this fails, so does the listen, with the reason
	}
}
