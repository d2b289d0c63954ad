package selftest

import "syscall"

// processAttributes keeps Ctrl-C from Envoy, whose end would count as a failure, and kills it if we die first.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
