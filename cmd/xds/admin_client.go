package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/fleet"
)

// adminTimeout is longer than the server takes for any question.
const adminTimeout = 30 * time.Second

// adminPortFlags lead to a server's admin port.
type adminPortFlags struct {
	admin string
	ca    string
	name  string
}

func (f *adminPortFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.admin, "admin", defaultAdmin, "admin port of xds: HOST:PORT, tls://HOST:PORT, a URL or unix://PATH")
	f.registerTLS(flags)
}

func (f *adminPortFlags) registerTLS(flags *pflag.FlagSet) {
	flags.StringVar(&f.ca, "admin-ca", "", "CA that signed the admin port's certificate (default: the system's)")
	flags.StringVar(&f.name, "admin-name", "", "name in that certificate (default: the host in --admin)")
}

// ask makes one request.
func (f *adminPortFlags) ask(ctx context.Context, question fleet.Question) (fleet.Answer, error) {
	// The server's XDS_ADMIN may list several.
	address, _, _ := strings.Cut(f.admin, ",")
	if err := checkPort("--admin", address); err != nil {
		return fleet.Answer{}, err
	}
	port, err := fleet.ParsePort(address, f.ca != "")
	if err != nil {
		return fleet.Answer{}, fmt.Errorf("--admin %w", err)
	}
	config := &tls.Config{ServerName: strings.TrimSpace(f.name)}
	if f.ca != "" {
		if config.RootCAs, err = readAuthorities("--admin-ca", f.ca); err != nil {
			return fleet.Answer{}, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	answer, err := fleet.NewClient(port, config).Ask(ctx, question)
	if _, isUnverified := errors.AsType[*tls.CertificateVerificationError](err); isUnverified {
		return answer, fmt.Errorf("the admin port at %s: %w; correct --admin-ca or --admin-name", address, err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return answer, fmt.Errorf("no answer from the admin port at %s within %s; ask another replica", address, adminTimeout)
	}
	if err != nil {
		return answer, fmt.Errorf("no answer from the admin port at %s: %w; start xds serve, or correct --admin",
			address, err)
	}
	return answer, nil
}

// notAdminPort describes an answer that no admin route gave.
func (f *adminPortFlags) notAdminPort(answer fleet.Answer) error {
	if errors.Is(answer.Decode(nil), fleet.ErrNeedsTLS) {
		return fmt.Errorf("the port at %s speaks TLS; write it as tls://HOST:PORT, and give --admin-ca", f.admin)
	}
	return fmt.Errorf("the server at %s is not the admin port of xds (status %d); correct --admin", f.admin, answer.Status)
}

// adminFlags are those of a command that asks a server a question.
type adminFlags struct {
	adminPortFlags
	token     string
	tokenFile string
	json      bool
}

func (f *adminFlags) register(cmd *cobra.Command) {
	cmd.GroupID = diagnosisGroup
	flags := cmd.Flags()
	flags.SortFlags = false
	f.adminPortFlags.register(flags)
	flags.StringVar(&f.token, "token", "", "ACL token with operator:read (CONSUL_HTTP_TOKEN)")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token (CONSUL_HTTP_TOKEN_FILE)")
	flags.BoolVar(&f.json, "json", false, "print JSON")
}

// get asks the server a question, and decodes its JSON into value.
func (f *adminFlags) get(ctx context.Context, path string, query url.Values, value any) error {
	return f.send(ctx, fleet.Question{Path: path, Query: query}, value)
}

// send adds the token to a question.
func (f *adminFlags) send(ctx context.Context, question fleet.Question, value any) (err error) {
	question.Token, err = readTokenOrConsuls(f.token, f.tokenFile)
	if err != nil {
		return err
	}
	answer, err := f.ask(ctx, question)
	if err != nil {
		return err
	}
	err = answer.Decode(value)
	refusal, isRefusal := errors.AsType[*fleet.RefusalError](err)
	switch {
	case isRefusal && refusal.Status == http.StatusForbidden:
		return fmt.Errorf("%w; pass --token or set CONSUL_HTTP_TOKEN", err)
	case err != nil && !isRefusal:
		return f.notAdminPort(answer)
	}
	return err
}
