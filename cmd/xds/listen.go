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

// port is an open address.
type port struct {
	net.Listener
	// secure is set for a tls:// address.
	secure bool
}

// remote reports whether other machines may reach the port.
func (p port) remote() bool {
	address, ok := p.Addr().(*net.TCPAddr)
	return ok && !address.IP.IsLoopback()
}

// openPorts opens the addresses of --listen. It returns what it has opened even with an error, for the caller to close.
func openPorts(ctx context.Context, addresses []string, insecure bool) (ports []port, err error) {
	if len(addresses) == 0 {
		return nil, errors.New("--listen is empty; give it HOST:PORT, tls://HOST:PORT or unix://PATH")
	}
	for _, text := range addresses {
		opened, err := openPort(ctx, "listen", text)
		if err != nil {
			return ports, err
		}
		ports = append(ports, opened)
		if opened.remote() && !opened.secure && !insecure {
			return ports, fmt.Errorf("--listen %s would send tokens and private keys over the network in the clear; "+
				"use tls://%[1]s with --tls-cert, or pass --insecure", text)
		}
	}
	return ports, nil
}

func openPort(ctx context.Context, flag, text string) (port, error) {
	address, secure := cutScheme(text, "tls://")
	listener, err := listen(ctx, flag, address)
	return port{Listener: listener, secure: secure}, err
}

// listen opens HOST:PORT or unix://PATH. Flag names the option to blame.
func listen(ctx context.Context, flag, address string) (net.Listener, error) {
	network := "tcp"
	address = strings.TrimSpace(address)
	if path, ok := socketPath(address); ok {
		network = "unix"
		address = path
		removeStaleSocket(ctx, path)
	}
	if address == "" {
		// The system would choose one, on every interface.
		return nil, fmt.Errorf("--%s has no address; give it a local HOST:PORT or unix://PATH", flag)
	}
	listener, err := new(net.ListenConfig).Listen(ctx, network, address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is in use; stop what listens there, or choose another address with --%s",
			address, flag)
	case err != nil:
		return nil, fmt.Errorf("%w; give --%s a local HOST:PORT or unix://PATH", err, flag)
	}
	return listener, nil
}

// removeStaleSocket clears what a killed server left behind, and nothing else.
func removeStaleSocket(ctx context.Context, path string) {
	info, err := os.Lstat(path)
	if err != nil || info.Mode().Type() != fs.ModeSocket {
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // if this fails, so does the listen, with the reason
	}
}
