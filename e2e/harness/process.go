package harness

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
)

// Process is a running program and its output. It is killed at cleanup.
type Process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu     sync.Mutex
	output bytes.Buffer
}

// Command returns a command that none of the user's own Consul or xds settings reach, and that dies with us.
func Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "CONSUL_") || strings.HasPrefix(v, "XDS_")
	}), "CHECKPOINT_DISABLE=1", "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = childAttributes()
	return cmd
}

// Start runs a command on the host.
func (h Host) Start(t T, name string, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	// Children of a killed program may keep its output open.
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	var err error
	h.Do(func() { err = cmd.Start() })
	Check(t, err)
	go func() {
		_ = cmd.Wait() // the status is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() {
			t.Logf("the end of the output of %s:\n%s", name, output[max(len(output)-4000, 0):])
		}
	})
	return p
}

func (p *Process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

// Output returns all that the program has written.
func (p *Process) Output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// PID returns the process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal, unless the program has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the program and waits for that.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.exited
}

// Running reports whether the program has yet to end.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// ExitCode waits for the program to end by itself.
func (p *Process) ExitCode(t T) int {
	t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		t.Fatalf("%s does not end", p.cmd.Path)
	}
	return p.cmd.ProcessState.ExitCode()
}

// AwaitOutput waits for a line that holds all the parts, and returns it.
func (p *Process) AwaitOutput(t T, parts ...string) (found string) {
	t.Helper()
	Eventually(t, fmt.Sprintf("a line with %q", parts), func() error {
		for line := range strings.Lines(p.Output()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				found = line
				return nil
			}
		}
		return errors.New("there is none")
	})
	return found
}

// Run runs a command on the host to its end, and returns its standard output.
func (h Host) Run(t T, cmd *exec.Cmd) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	var err error
	h.Do(func() { err = cmd.Run() })
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, &stdout, &stderr)
	}
	return stdout.String()
}
