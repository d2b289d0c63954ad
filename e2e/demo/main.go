// Command demo starts a small mesh on loopback and walks through it with real requests.
package main

import (
	"fmt"
	"os"

	"github.com/mattn/go-isatty"

	h "github.com/xds/xds/e2e/harness"
)

func main() {
	if len(os.Args) != 4 {
		fmt.Fprintln(os.Stderr, "usage: demo PATH-TO-XDS PATH-TO-APP PATH-TO-GRPCAPP; or run make demo")
		os.Exit(2)
	}
	h.UsePorts(h.DemoPorts)
	stay := isatty.IsTerminal(os.Stdin.Fd()) && isatty.IsTerminal(os.Stdout.Fd())
	passed := h.Run(func(t h.T) {
		tour(t, os.Args[1], os.Args[2], os.Args[3], stay)
		if stay && !t.Failed() {
			select {}
		}
	})
	if !passed {
		os.Exit(1)
	}
}
