package ads

import (
	"math/rand/v2"
	"strconv"
)

// nonce identifies a response. Zero stands for none, and for text that cannot be one.
type nonce uint64

const nonceBase = 32

// newNonce returns one that nobody can guess, so an answer proves that the client has read that far.
func newNonce() nonce { return nonce(rand.Uint64() | 1) }

func parseNonce(text string) nonce {
	n, err := strconv.ParseUint(text, nonceBase, 64)
	if err != nil {
		return 0
	}
	return nonce(n)
}

func (n nonce) appendTo(b []byte) []byte { return strconv.AppendUint(b, uint64(n), nonceBase) }
