package ads

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"syscall"
	"time"

	"golang.org/x/time/rate"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// tlsHandshake is the first byte that a TLS client sends.
const tlsHandshake = 0x16

// Credentials returns a listener's transport, plain if config is nil. Envoy does not say why a connection to its
// control plane fails, so the server does.
func Credentials(config *tls.Config, log *slog.Logger) credentials.TransportCredentials {
	t := transport{
		TransportCredentials: insecure.NewCredentials(),
		secure:               config != nil,
		log:                  log,
		warnings:             &rate.Sometimes{Interval: time.Minute},
	}
	if t.secure {
		t.TransportCredentials = credentials.NewTLS(config)
	}
	return t
}

// transport is gRPC's credentials, with a log line for a handshake that fails.
type transport struct {
	credentials.TransportCredentials
	secure   bool
	log      *slog.Logger
	warnings *rate.Sometimes
}

func (t transport) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	first, err := peek(conn)
	if err != nil {
		// A port check connects and leaves, and is not worth a warning.
		return nil, nil, err
	}
	speaksTLS := first == tlsHandshake
	switch {
	case speaksTLS && !t.secure:
		return nil, nil, t.refuse(conn, errors.New("the client speaks TLS and this port does not"),
			"add --listen tls://HOST:PORT, or take the CA out of the client's bootstrap")
	case !speaksTLS && t.secure:
		return nil, nil, t.refuse(conn, errors.New("this port speaks TLS and the client does not"),
			"give the client the CA: xds bootstrap --ca-file, "+
				"consul connect envoy -grpc-addr https://HOST:PORT -grpc-ca-file, or Nomad's grpc_ca_file")
	}
	secured, info, err := t.TransportCredentials.ServerHandshake(conn)
	if err != nil {
		return nil, nil, t.refuse(conn, err,
			"check that the client trusts --tls-cert, and has a certificate from --tls-client-ca if that is set")
	}
	return secured, info, nil
}

// refuse logs why a connection is refused, and returns that cause.
func (t transport) refuse(conn net.Conn, cause error, fix string) error {
	t.warnings.Do(func() {
		t.log.Warn("refusing a connection",
			"peer", conn.RemoteAddr().String(),
			"listener", conn.LocalAddr().String(),
			"cause", cause,
			"fix", fix)
	})
	return cause
}

// peek returns a connection's first byte, and leaves it in the socket. gRPC shares its read buffers only among
// connections that are not wrapped, which saves 32 KB for each.
func peek(conn net.Conn) (byte, error) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var first [1]byte
	var n int
	var failure error
	err = raw.Read(func(fd uintptr) bool {
		n, _, failure = syscall.Recvfrom(int(fd), first[:], syscall.MSG_PEEK)
		return !errors.Is(failure, syscall.EAGAIN)
	})
	err = cmp.Or(err, failure)
	if err == nil && n == 0 {
		err = io.EOF
	}
	return first[0], err
}
