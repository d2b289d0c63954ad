package identity

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	requestTimeout = 10 * time.Second
	// checkers bounds the concurrent questions about tokens, which count against the agent's connection limit.
	checkers = 8
)

// consul asks Consul questions with a proxy's token, never with ours.
type consul struct {
	config *api.Config
	client *api.Client
	slots  chan struct{}
}

// ask runs one request, after waiting for one of the slots.
func ask(ctx context.Context, slots chan struct{}, secret string, request func(*api.QueryOptions) error) error {
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
	case <-ctx.Done():
		return ctx.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := request((&api.QueryOptions{Token: secret}).WithContext(ctx))
	if status := statusOf(err); status.Code == http.StatusForbidden && !strings.Contains(status.Body, "Permission denied") {
		return ErrUnknownToken
	}
	return err
}

func statusOf(err error) api.StatusError {
	var status api.StatusError
	errors.As(err, &status)
	return status
}

// description is what Consul says about a token.
type description struct {
	// accessor is the token's public ID. It is empty when ACLs are off.
	accessor string
	// scope is equal for tokens that may read the same services.
	scope string
}

func (c *consul) describe(ctx context.Context, secret string) (description, error) {
	var token *api.ACLToken
	err := ask(ctx, c.slots, secret, func(options *api.QueryOptions) (err error) {
		token, _, err = c.client.ACL().TokenReadSelf(options)
		return err
	})
	switch {
	case err == nil:
		return description{accessor: token.AccessorID, scope: scopeOf(token)}, nil
	case !strings.Contains(statusOf(err).Body, "ACL support disabled"):
		return description{}, err
	case c.config.Token == "":
		return description{}, nil
	}
	// An agent can have ACLs off while its servers enforce them, and then our own token sees more than this one.
	return description{scope: digest(secret)}, nil
}

func scopeOf(token *api.ACLToken) string {
	var grants []string
	for _, link := range slices.Concat(token.Policies, token.Roles) {
		grants = append(grants, link.ID)
	}
	// Every service identity reads all services, so its name matters only against a policy that denies some.
	onlyIdentities := len(grants)+len(token.TemplatedPolicies) == 0
	for _, identity := range token.ServiceIdentities {
		if onlyIdentities {
			grants = append(grants, digest(identity.Datacenters))
		} else {
			grants = append(grants, digest(identity))
		}
	}
	slices.Sort(grants)
	return digest(slices.Compact(grants), token.NodeIdentities, token.TemplatedPolicies, token.Local, token.Namespace, token.Partition)
}

func digest(values ...any) string {
	encoded, _ := json.Marshal(values) // plain data always encodes
	return fmt.Sprintf("%.16x", sha256.Sum256(encoded))
}

// allows asks whether a token has some access to a resource. The leaf endpoint cannot stand in for this: the agent
// serves a cached leaf to a token that has been deleted.
func (c *consul) allows(ctx context.Context, secret, resource, name, access string) (allowed bool, err error) {
	question, _ := json.Marshal([]map[string]string{{"Resource": resource, "Segment": name, "Access": access}})
	err = ask(ctx, c.slots, secret, func(options *api.QueryOptions) error {
		answer, err := c.post(options, "/v1/internal/acl/authorize", question)
		if err != nil {
			return err
		}
		var answers []struct{ Allow bool }
		if err := json.Unmarshal(answer, &answers); err != nil {
			return fmt.Errorf("reading Consul's authorization: %w", err)
		}
		allowed = len(answers) == 1 && answers[0].Allow
		return nil
	})
	return allowed, err
}

// post exists because the api module has no call for that endpoint, and its raw client sends only PUT.
func (c *consul) post(options *api.QueryOptions, path string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(options.Context(), http.MethodPost, "/", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL = &url.URL{Scheme: c.config.Scheme, Host: c.config.Address, Path: c.config.PathPrefix + path}
	if strings.HasPrefix(c.config.Address, "/") {
		// A socket's path is no valid Host header.
		request.Host = "localhost"
	}
	request.Header.Set("X-Consul-Token", options.Token)
	request.Header.Set("Content-Type", "application/json")
	if auth := c.config.HttpAuth; auth != nil {
		request.SetBasicAuth(auth.Username, auth.Password)
	}
	response, err := c.config.HttpClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = api.StatusError{Code: response.StatusCode, Body: string(answer)}
	}
	return answer, err
}

// readable returns the lower-case names that a token may read in a datacenter.
func (c *consul) readable(ctx context.Context, secret, datacenter string) (names map[string]bool, err error) {
	err = ask(ctx, c.slots, secret, func(options *api.QueryOptions) error {
		options.Datacenter, options.RequireConsistent = datacenter, true
		services, _, err := c.client.Catalog().Services(options)
		names = make(map[string]bool, len(services))
		for name := range services {
			names[strings.ToLower(name)] = true
		}
		return err
	})
	return names, err
}
