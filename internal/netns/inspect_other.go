//go:build !linux

package netns

import (
	"context"
	"errors"
)

// Inspect works only on Linux.
func Inspect(context.Context, int) (Namespace, error) {
	return Namespace{}, errors.New("only Linux has network namespaces")
}
