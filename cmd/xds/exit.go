package main

import (
	"fmt"

	"github.com/xds/xds/internal/diagnose"
)

// exitCode is an error that ends the program with no message of its own.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// exitFor returns how a command of the diagnosisGroup ends.
func exitFor(result diagnose.Result) error {
	switch result {
	case diagnose.Broken:
		return exitCode(1)
	case diagnose.Unknown:
		return exitCode(2)
	default:
		return nil
	}
}
