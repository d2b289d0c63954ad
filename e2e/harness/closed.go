package harness

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
)

// errAlert is a TLS server's answer to a call in plain text.
var errAlert = errors.New("a TLS alert answered")

// Closed takes the outcome of a call, and returns nil if the peer accepted the connection and then ended it without an
// answer. That is how a proxy denies a caller. A refused dial, a hang and a wrong answer prove no denial.
func Closed(err error) error {
	switch {
	case err == nil:
		return errors.New("the call went through")
	case endedByPeer(err):
		return nil
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nobody listens: %w", err)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("the call hung: %w", err)
	}
	return fmt.Errorf("the call failed, but not by a closed connection: %w", err)
}

// NobodyListens takes the outcome of a call, and returns nil if its dial was refused.
func NobodyListens(err error) error {
	switch {
	case err == nil:
		return errors.New("the call went through")
	case errors.Is(err, syscall.ECONNREFUSED):
		return nil
	}
	return fmt.Errorf("the call failed, but not by a refused dial: %w", err)
}

func endedByPeer(err error) bool {
	// Each of several errors must be such an end, so that a failed Close cannot hide a wrong answer.
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !endedByPeer(err) })
	}
	// This is how crypto/tls reports the peer's alert.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return true
	}
	ends := []error{io.EOF, syscall.ECONNRESET, syscall.EPIPE, errAlert}
	return slices.ContainsFunc(ends, func(end error) bool { return errors.Is(err, end) })
}

// awaitAnswer waits for the first byte of an answer, and leaves it unread.
func (c *Conn) awaitAnswer() error {
	const alertRecord = 21
	first, err := c.reader.Peek(1)
	if err == nil && first[0] == alertRecord {
		return errAlert
	}
	return err
}

// badAnswer is an error that came after the first byte of an answer. It hides its cause from Closed, because a caller
// who gets part of an answer was not denied.
func badAnswer(err error) error {
	if err == nil {
		return nil
	}
	return errors.New("the answer is malformed or cut short: " + err.Error())
}
