package e2e

import (
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestListeningBeyondLoopbackNeedsTLSAndACLs(t *testing.T) {
	if !isolated(t) {
		return
	}
	open, guarded := h.StartConsul(t, h.ConsulOptions{}), h.StartConsul(t, h.ConsulOptions{ACL: true})
	cert, key := h.NewCertificate(t, "xds.test").Files(t)
	serve := func(consul *h.Consul, listen string) *h.Process {
		args := []string{"serve", "--admin", "127.0.0.1:0", "--consul-addr", consul.HTTP, "--consul-token", consul.Token, "--listen", listen}
		if strings.HasPrefix(listen, "tls:") {
			args = append(args, "--tls-cert", cert, "--tls-key", key)
		}
		return runXDS(t, nil, args...)
	}
	for want, server := range map[string]*h.Process{"in the clear": serve(guarded, ":0"), "no default-deny ACLs": serve(open, "tls://"+nodeIP+":0")} {
		equal(t, "the exit code", server.ExitCode(t), 1)
		server.AwaitOutput(t, want, "--insecure")
	}
	serve(guarded, "tls://:0").AwaitOutput(t, "in sync with Consul")
}
