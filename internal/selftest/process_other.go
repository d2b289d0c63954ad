//go:build !linux

package selftest

import "syscall"

// processAttributes keeps Ctrl-C from Envoy, whose end would count as a failure.
func processAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
