package harness

import "syscall"

// childAttributes keeps Ctrl-C from the child, so that we stop things in order, and kills it if we die first.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
