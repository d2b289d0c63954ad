package e2e

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

type linkState int32

const (
	linkUp linkState = iota
	linkSlow
	linkCut
	// linkSilent drops everything. A connection that has lost bytes never recovers, as when a NAT forgets it.
	linkSilent
)

// link is a TCP relay to the first backend that answers, with faults.
type link struct {
	state atomic.Int32
	conns sync.Map
}

func relay(t *testing.T, listener net.Listener, backends ...string) *link {
	l := &link{}
	t.Cleanup(func() { l.set(linkCut) })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			server, err := net.Conn(nil), errors.New("the link is cut")
			for _, backend := range backends {
				if err != nil && linkState(l.state.Load()) != linkCut {
					server, err = local.Dial(t.Context(), backend)
				}
			}
			if err != nil {
				client.Close()
				continue
			}
			go l.pipe(client, server)
			go l.pipe(server, client)
		}
	}()
	return l
}

func newLink(t *testing.T, backends ...string) (*link, string) {
	address := h.Local(h.FreePort(t))
	return relay(t, local.Listen(t, address), backends...), address
}

func (l *link) set(state linkState) {
	l.state.Store(int32(state))
	if state == linkCut {
		for conn := range l.conns.Range {
			conn.(net.Conn).Close()
		}
	}
}

func (l *link) pipe(to, from net.Conn) {
	l.conns.Store(from, true)
	defer l.conns.Delete(from)
	defer to.Close()
	buffer, dead := make([]byte, 32<<10), false
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		state := linkState(l.state.Load())
		if state == linkSlow {
			time.Sleep(300 * time.Millisecond)
		}
		if dead = dead || state == linkSilent; !dead {
			_, _ = to.Write(buffer[:n]) // the next read fails too
		}
	}
}
