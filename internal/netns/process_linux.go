package netns

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"sigs.k8s.io/yaml"
)

// describe reads one process. Ports is from readSockets.
func describe(p procfs.Proc, ports map[string]uint16) (Process, error) {
	stat, statErr := p.Stat()
	status, statusErr := p.NewStatus()
	args, _ := p.CmdLine()
	program, _ := p.Executable()
	process := Process{
		PID:    p.PID,
		Parent: stat.PPID,
		Name:   stat.Comm,
		// The last UID is the file system's, which sockets take.
		UID:   status.UIDs[3],
		Envoy: strings.HasPrefix(filepath.Base(program), "envoy"),
	}
	files, _ := p.FileDescriptorTargets()
	for _, file := range files {
		port, listens := ports[file]
		if listens && !slices.Contains(process.Ports, port) {
			process.Ports = append(process.Ports, port)
		}
	}
	if process.Envoy {
		process.readBootstrap(args)
	}
	return process, cmp.Or(statErr, statusErr)
}

// readBootstrap sets NodeID and Own from the file that an Envoy's arguments name, if that can be read.
func (p *Process) readBootstrap(args []string) {
	const largest = 4 << 20
	i := slices.IndexFunc(args, func(arg string) bool { return arg == "-c" || arg == "--config-path" })
	if i < 0 || i+1 == len(args) {
		return
	}
	// consul connect envoy passes a pipe, which must not be read or waited for.
	path := p.file(args[i+1])
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, largest))
	var bootstrap struct {
		Node struct {
			ID       string
			Metadata map[string]any
		}
	}
	_ = yaml.Unmarshal(content, &bootstrap) // without an ID, the caller asks for one
	_, p.Own = bootstrap.Node.Metadata["xds"]
	p.NodeID = bootstrap.Node.ID
}
