package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/diagnose"
)

// diagnosis is the group of the commands that exit 1 when they find something wrong, and 2 when they cannot tell.
const diagnosis = "diagnosis"

// exitCode ends the program with no message of its own.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

func exitFor(result diagnose.Result) error {
	return map[diagnose.Result]error{diagnose.Broken: exitCode(1), diagnose.Unknown: exitCode(2)}[result]
}

// askFlags lead to a server's admin port.
type askFlags struct {
	admin, token, tokenFile string
	json                    bool
}

func (f *askFlags) register(cmd *cobra.Command) {
	cmd.GroupID = diagnosis
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.admin, "admin", defaultAdmin, "admin port of xds: HOST:PORT, a URL or unix://PATH")
	flags.StringVar(&f.token, "token", "", "ACL token with operator:read (CONSUL_HTTP_TOKEN)")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token (CONSUL_HTTP_TOKEN_FILE)")
	flags.BoolVar(&f.json, "json", false, "print JSON")
}

// ask decodes the server's answer to a question.
func (f *askFlags) ask(ctx context.Context, path string, query url.Values, answer any) error {
	token, file := f.token, f.tokenFile
	if token+file == "" {
		token, file = os.Getenv(api.HTTPTokenEnvName), os.Getenv(api.HTTPTokenFileEnvName)
	}
	token, err := readToken(token, file)
	if err != nil {
		return err
	}
	status, body, err := getAdmin(ctx, f.admin, path+"?"+query.Encode(), token)
	if err != nil {
		return err
	}
	var failure struct{ Error string }
	switch _ = json.Unmarshal(body, &failure); {
	case status == http.StatusForbidden && failure.Error != "":
		return errors.New(failure.Error + "; pass --token or set CONSUL_HTTP_TOKEN")
	case failure.Error != "":
		return errors.New(failure.Error)
	case status != http.StatusOK || json.Unmarshal(body, answer) != nil:
		return notAdminPort(f.admin, status)
	}
	return nil
}

func notAdminPort(address string, status int) error {
	return fmt.Errorf("the server at %s is not the admin port of xds (status %d); correct --admin", address, status)
}

func getAdmin(ctx context.Context, address, path, token string) (status int, body []byte, err error) {
	transport, base := &http.Transport{DisableKeepAlives: true}, strings.TrimRight(strings.TrimSpace(address), "/")
	if socket, ok := socketPath(base); ok {
		base = "localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
	}
	if !strings.Contains(base, "://") {
		base = "http://" + base
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+path, nil)
	if err != nil {
		return 0, nil, fmt.Errorf("--admin %q is not HOST:PORT, a URL or unix://PATH", address)
	}
	request.Header.Set("X-Consul-Token", token)
	// A redirect would carry the token elsewhere.
	client := &http.Client{Transport: transport, Timeout: 30 * time.Second, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, fmt.Errorf("no answer from the admin port at %s: %w; start xds serve, or correct --admin", address, cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
