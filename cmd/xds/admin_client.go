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
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// adminFlags lead to a server's admin port.
type adminFlags struct {
	admin     string
	token     string
	tokenFile string
	json      bool
}

func (f *adminFlags) register(cmd *cobra.Command) {
	cmd.GroupID = diagnosisGroup
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.admin, "admin", defaultAdmin, "admin port of xds: HOST:PORT, a URL or unix://PATH")
	flags.StringVar(&f.token, "token", "", "ACL token with operator:read (CONSUL_HTTP_TOKEN)")
	flags.StringVar(&f.tokenFile, "token-file", "", "file that holds that token (CONSUL_HTTP_TOKEN_FILE)")
	flags.BoolVar(&f.json, "json", false, "print JSON")
}

// get asks the server a question, and decodes its JSON into answer.
func (f *adminFlags) get(ctx context.Context, path string, query url.Values, answer any) error {
	token, err := readTokenOrConsuls(f.token, f.tokenFile)
	if err != nil {
		return err
	}
	status, body, err := getAdmin(ctx, f.admin, path+"?"+query.Encode(), token)
	if err != nil {
		return err
	}
	var failure struct{ Error string }
	_ = json.Unmarshal(body, &failure) // a body that is not JSON is caught below
	switch {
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

// getAdmin makes one request to the admin port at an address.
func getAdmin(ctx context.Context, address, path, token string) (status int, body []byte, err error) {
	if err := checkPort("--admin", address); err != nil {
		return 0, nil, err
	}
	transport := &http.Transport{DisableKeepAlives: true}
	base := strings.TrimRight(strings.TrimSpace(address), "/")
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
	client := &http.Client{
		Transport: transport,
		Timeout:   30 * time.Second,
		// A redirect would carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, fmt.Errorf("no answer from the admin port at %s: %w; start xds serve, or correct --admin",
			address, cmp.Or(errors.Unwrap(err), err))
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	return response.StatusCode, body, err
}
