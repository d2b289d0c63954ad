//go:build linux

package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// traffic is a kind of call. Each is made one at a time.
type traffic struct {
	row string
	// units is how many make a round, of about a tenth of a second.
	units int
	send  func(address string, units int) error
}

const (
	smallMessage = 64
	megabyte     = 1 << 20
)

var (
	roundTrips = traffic{"CPU of both sidecars for a TCP round trip, µs", 2000, func(address string, units int) error {
		return exchange(address, units, smallMessage)
	}}
	bulk = traffic{"For a MiB of bulk TCP", 100, func(address string, units int) error {
		return exchange(address, 1, units*megabyte)
	}}
	newConnections = traffic{"For a new TCP connection with one round trip", 60, func(address string, units int) error {
		for range units {
			if err := exchange(address, 1, smallMessage); err != nil {
				return err
			}
		}
		return nil
	}}
	httpRequests = traffic{"For an HTTP request", 600, get}
)

// zeros is what the messages hold.
var zeros = make([]byte, megabyte)

// exchange sends messages to serveTCP on one connection, and waits for the answer to each.
func exchange(address string, messages, size int) error {
	conn, err := net.DialTimeout("tcp", address, h.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(h.Patience)); err != nil {
		return err
	}
	message := net.Buffers{binary.BigEndian.AppendUint64(nil, uint64(size))}
	for left := size; left > 0; left -= megabyte {
		message = append(message, zeros[:min(left, megabyte)])
	}
	for range messages {
		unsent := append(net.Buffers{}, message...)
		if _, err := unsent.WriteTo(conn); err != nil {
			return err
		}
		if _, err := io.ReadFull(conn, make([]byte, smallMessage)); err != nil {
			return err
		}
	}
	return nil
}

// serveTCP starts an app that answers each message, which begins with its size, with a small one.
func serveTCP(t h.T) *h.App {
	port := h.FreePort(t)
	listener := h.Host{}.Listen(t, h.Local(port))
	answer := func(conn net.Conn) {
		defer conn.Close()
		buffered := bufio.NewReaderSize(conn, 64<<10)
		var size uint64
		for binary.Read(buffered, binary.BigEndian, &size) == nil {
			// A failure shows at the next read.
			_, _ = buffered.Discard(int(size))
			_, _ = conn.Write(zeros[:smallMessage])
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answer(conn)
		}
	}()
	return &h.App{Port: port}
}

// get makes requests on one connection.
func get(address string, requests int) error {
	client := &http.Client{Transport: &http.Transport{}, Timeout: h.Patience}
	defer client.CloseIdleConnections()
	for range requests {
		response, err := client.Get("http://" + address + "/")
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, response.Body)
		response.Body.Close()
		if err != nil {
			return err
		}
		if response.StatusCode != http.StatusOK {
			return fmt.Errorf("got the status %d", response.StatusCode)
		}
	}
	return nil
}
