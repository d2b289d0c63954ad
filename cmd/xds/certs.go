package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xds/xds/internal/certs"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
)

type certsFlags struct {
	certs.Options
	server    string
	toServer  mesh.Bootstrap
	token     string
	tokenFile string
	timeout   time.Duration
	log       logFlags
}

func newCertsCommand() *cobra.Command {
	var f certsFlags
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Keep a service's certificate and the mesh's roots fresh in a folder",
		Long: "Write " + mesh.LeafFile + ", with the certificate and its key, and " + mesh.RootsFile +
			", and renew them until stopped.\n" +
			"Each file is replaced in one step, and only its owner can read it. They are for a gRPC app with no proxy.",
		Example: `  xds certs --identity web --token-file web.token --dir /run/web/certs`,
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.Identity, "identity", "", "mesh service whose certificate to keep")
	flags.StringVar(&f.Dir, "dir", "", "folder for the files; it is made if it is missing")
	flags.BoolVar(&f.Once, "once", false, "exit when the files have been written")
	flags.DurationVar(&f.timeout, "timeout", time.Minute, "longest time that --once waits")
	flags.StringVar(&f.NodeID, "node-id", "", "its name in xds status (default: IDENTITY-certs)")
	flags.StringVar(&f.server, "server", defaultListen, "address of xds: HOST:PORT or unix://PATH")
	flags.StringVar(&f.token, "token", "", "ACL token with service:write on the identity (CONSUL_HTTP_TOKEN)")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token (CONSUL_HTTP_TOKEN_FILE)")
	registerServerTLS(flags, &f.toServer)
	f.log.register(flags)
	return cmd
}

func (f *certsFlags) run(cmd *cobra.Command) error {
	f.Identity = strings.TrimSpace(f.Identity)
	f.Dir = strings.TrimSpace(f.Dir)
	if f.Identity == "" || f.Dir == "" {
		return errors.New("give --identity, the service whose certificate to keep, and --dir")
	}
	if err := cmp.Or(checkIdentity(f.Identity), checkServerTLS(f.toServer), setServer(&f.toServer, f.server)); err != nil {
		return err
	}
	f.NodeID = cmp.Or(strings.TrimSpace(f.NodeID), f.Identity+"-certs")
	f.Server = f.toServer.Target()
	f.Access = f.access
	f.Logger = f.log.logger(cmd.ErrOrStderr())
	ctx := cmd.Context()
	if f.Once {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, f.timeout, fmt.Errorf("--timeout is %s", f.timeout))
		defer cancel()
	}
	return certs.Keep(ctx, f.Options)
}

func (f *certsFlags) access() (token string, security credentials.TransportCredentials, err error) {
	token, err = readTokenOrConsuls(f.token, f.tokenFile)
	to := f.toServer
	if err != nil || to.CAFile == "" {
		return token, insecure.NewCredentials(), err
	}
	if err := checkPEMFiles(to.CAFile, to.CertFile, to.KeyFile); err != nil {
		return "", nil, err
	}
	security, err = identity.ConsulCredentials(api.TLSConfig{
		Address:  to.ServerName,
		CAFile:   to.CAFile,
		CertFile: to.CertFile,
		KeyFile:  to.KeyFile,
	})
	return token, security, err
}
