package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
)

// The flags that name ports.
const (
	listenFlag  = "listen"
	adminFlag   = "admin"
	metricsFlag = "metrics-addr"
)

// port is an address that the server listens on.
type port struct {
	// flag is the one that named it.
	flag    string
	network string
	address string
	// secure is set for a tls:// address.
	secure bool
	// tcp is nil for a unix socket.
	tcp *net.TCPAddr
	// listener is set by open.
	listener net.Listener
}

type ports []*port

// ports reads the addresses of all three flags, and opens none.
func (f *serveFlags) ports() (all ports, err error) {
	if len(trimmed(f.listen)) == 0 {
		return nil, errors.New("--listen is empty; give it HOST:PORT, tls://HOST:PORT or unix://PATH")
	}
	addresses := map[string][]string{listenFlag: f.listen, adminFlag: strings.Split(f.admin, ","), metricsFlag: f.metrics}
	for _, flag := range []string{listenFlag, adminFlag, metricsFlag} {
		for _, text := range trimmed(addresses[flag]) {
			p, err := parsePort(flag, text)
			if err != nil {
				return nil, err
			}
			if flag == listenFlag && p.remote() && !p.secure && !f.insecure {
				return nil, fmt.Errorf("--listen %s would send tokens and private keys over the network in the clear; "+
					"use tls://%[1]s with --tls-cert, or pass --insecure", text)
			}
			if i := slices.IndexFunc(all, p.overlaps); i >= 0 {
				return nil, fmt.Errorf("--%s %s and --%s %s are the same port; give each its own",
					all[i].flag, all[i].address, flag, p.address)
			}
			all = append(all, p)
		}
	}
	return all, nil
}

// parsePort reads HOST:PORT, tls://HOST:PORT or unix://PATH.
func parsePort(flag, text string) (p *port, err error) {
	p = &port{flag: flag, network: "tcp"}
	p.address, p.secure = cutScheme(text, "tls://")
	if rest, isHTTPS := cutScheme(text, "https://"); isHTTPS {
		p.address, p.secure = rest, true
	}
	p.address = strings.TrimSpace(p.address)
	if path, ok := socketPath(p.address); ok {
		p.network, p.address = "unix", path
	}
	if p.address == "" {
		// The system would choose one, on every interface.
		return nil, fmt.Errorf("--%s has no address; give it a local HOST:PORT or unix://PATH", flag)
	}
	if p.network == "tcp" {
		if p.tcp, err = net.ResolveTCPAddr("tcp", p.address); err != nil {
			return nil, p.unusable(err)
		}
	}
	return p, nil
}

func (p *port) unusable(err error) error {
	return fmt.Errorf("%w; give --%s a local HOST:PORT or unix://PATH", err, p.flag)
}

// remote reports whether other machines may reach the port.
func (p *port) remote() bool { return p.tcp != nil && !p.tcp.IP.IsLoopback() }

func (p *port) overlaps(other *port) bool {
	if p.tcp == nil || other.tcp == nil {
		return p.address == other.address
	}
	isAny := func(ip net.IP) bool { return ip == nil || ip.IsUnspecified() }
	sameHost := isAny(p.tcp.IP) || isAny(other.tcp.IP) || p.tcp.IP.Equal(other.tcp.IP)
	return sameHost && p.tcp.Port == other.tcp.Port && p.tcp.Port != 0
}

var errInUse = errors.New("is in use")

func (p *port) open(ctx context.Context) (err error) {
	address := p.address
	if p.tcp == nil {
		removeStaleSocket(ctx, address)
	} else {
		// A name could resolve to another address than the one that was judged.
		address = p.tcp.String()
	}
	p.listener, err = new(net.ListenConfig).Listen(ctx, p.network, address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE) && p.tcp == nil && !isSocket(address):
		return p.unusable(fmt.Errorf("%s exists and is no socket", address))
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("%s %w; stop what listens there, or choose another address with --%s", p.address, errInUse, p.flag)
	case err != nil:
		return p.unusable(err)
	}
	return nil
}

// of returns those that some flags named.
func (all ports) of(flags ...string) ports {
	return slices.DeleteFunc(slices.Clone(all), func(p *port) bool { return !slices.Contains(flags, p.flag) })
}

func (all ports) anySecure() bool {
	return slices.ContainsFunc(all, func(p *port) bool { return p.secure })
}

func (all ports) close() {
	for _, p := range all {
		if p.listener != nil {
			_ = p.listener.Close() // a server may have closed it already
		}
	}
}

func isSocket(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode().Type() == fs.ModeSocket
}

// removeStaleSocket clears what a killed server left behind, and nothing else.
func removeStaleSocket(ctx context.Context, path string) {
	if !isSocket(path) {
		return
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", path)
	if err == nil {
		_ = conn.Close()
	} else if errors.Is(err, syscall.ECONNREFUSED) {
		_ = os.Remove(path) // if this fails, so does the listen, with the reason
	}
}
