package selftest

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
)

func local(port int) netip.AddrPort {
	return netip.AddrPortFrom(netip.MustParseAddr(loopback), uint16(port))
}

func listen() (net.Listener, int, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(local(0)))
	if err != nil {
		return nil, 0, err
	}
	return listener, listener.Addr().(*net.TCPAddr).Port, nil
}

// reservation is a socket that is bound, and never listens. Envoy can listen on its port, but the kernel gives that to
// no other listener or connection. A port that was merely free a moment ago may be taken before Envoy binds it.
type reservation struct{ socket, port int }

func reservePort() (reservation, error) {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return reservation{}, err
	}
	syscall.CloseOnExec(socket)
	// BSD lets a listener share a port only with a socket that is bound to every address.
	bindErr := syscall.Bind(socket, &syscall.SockaddrInet4{})
	shareErr := syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1)
	address, nameErr := syscall.Getsockname(socket)
	if err := errors.Join(bindErr, shareErr, nameErr); err != nil {
		return reservation{}, errors.Join(err, syscall.Close(socket))
	}
	return reservation{socket: socket, port: address.(*syscall.SockaddrInet4).Port}, nil
}

func (r reservation) release() {
	_ = syscall.Close(r.socket) // it ends with this process anyway
}
