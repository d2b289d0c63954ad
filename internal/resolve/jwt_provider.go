package resolve

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

// These are Consul's defaults, and Envoy's for the time that a fetch may take.
const (
	defaultClockSkewSeconds = 30
	defaultKeysCacheTime    = 5 * time.Minute
	defaultCalloutTimeout   = time.Second
)

// jwtProvider is a jwt-provider entry, with the cluster of its key server if it has one.
type jwtProvider struct {
	mesh.JWTProvider
	clusters []mesh.Cluster
}

// readJWTProvider reports false for one whose tokens cannot be verified. Its PayloadHeader is still known then.
func readJWTProvider(c *consul, name string, problems *mesh.Problems) (provider jwtProvider, usable bool) {
	const outcome = ", so its tokens are denied"
	subject := aboutEntry(api.JWTProvider, name)
	e := entry[api.JWTProviderConfigEntry](c.state, api.JWTProvider, name)
	if e == nil {
		problems.Report(mesh.UnusableProvider, subject, "it does not exist"+outcome, "write the entry")
		return provider, false
	}
	subject = aboutEntry(api.JWTProvider, e.Name)
	provider.JWTProvider = mesh.JWTProvider{
		Name:             e.Name,
		Issuer:           e.Issuer,
		Audiences:        e.Audiences,
		ClockSkewSeconds: cmp.Or(asCount(e.ClockSkewSeconds), defaultClockSkewSeconds),
		CacheSize:        asCount(orZero(e.CacheConfig).Size),
	}
	err := cmp.Or(provider.readForwarding(e.Forwarding), provider.readLocations(e.Locations), provider.readKeys(e))
	if fields := c.state.NewerFields(api.JWTProvider, name); len(fields) > 0 {
		problems.Add(needsConsul(mesh.UnusableProvider, subject,
			fmt.Sprintf("its field %q is newer than xds", fields[0].Path)+outcome, newerFix))
		return provider, false
	}
	if err != nil {
		problems.Report(mesh.UnusableProvider, subject, err.Error()+outcome, "correct the entry")
		return provider, false
	}
	if provider.RemoteKeys != nil && e.JSONWebKeySet.Remote.FetchAsynchronously {
		problems.Report(mesh.AsyncFetchIgnored, subject,
			"FetchAsynchronously is ignored, since Envoy would then trust old keys for as long as the key server is lost",
			"remove it; with a longer CacheDuration, fewer requests wait for the keys")
	}
	for _, cluster := range provider.clusters {
		if tls := cluster.FileTLS; tls != nil && countSet(tls.CAFile, tls.CAVariable, tls.CAPEM) == 0 {
			problems.Report(mesh.UnverifiedKeyServer, subject,
				"nothing verifies its key server, as in Consul, so whoever can answer for that can make valid tokens",
				"set JWKSCluster.TLSCertificates.TrustedCA")
		}
	}
	return provider, true
}

// asCount takes a negative number for none.
func asCount(n int) uint32 { return uint32(min(max(int64(n), 0), math.MaxUint32)) }

func (p *jwtProvider) readForwarding(forwarding *api.JWTForwardingConfig) error {
	if forwarding == nil {
		return nil
	}
	header := strings.ToLower(strings.TrimSpace(forwarding.HeaderName))
	if !isEditable(header) {
		return fmt.Errorf("Forwarding.HeaderName %q is not a header that can be set", forwarding.HeaderName)
	}
	p.PayloadHeader = header
	p.PadsPayload = forwarding.PadForwardPayloadHeader
	return nil
}

func (p *jwtProvider) readLocations(locations []*api.JWTLocation) error {
	for i, pointer := range locations {
		location := orZero(pointer)
		header := orZero(location.Header)
		headerName := strings.ToLower(strings.TrimSpace(header.Name))
		parameter := strings.TrimSpace(orZero(location.QueryParam).Name)
		cookie := strings.TrimSpace(orZero(location.Cookie).Name)
		switch {
		case countSet(headerName, parameter, cookie) != 1:
			return fmt.Errorf("location %d does not name exactly one header, parameter or cookie", i+1)
		case parameter != "":
			p.Parameters = append(p.Parameters, parameter)
		case cookie != "":
			p.Cookies = append(p.Cookies, cookie)
		case !isEditable(headerName) || !httpguts.ValidHeaderFieldValue(header.ValuePrefix):
			return fmt.Errorf("location %d is not a header's name and the start of its value", i+1)
		default:
			p.Headers = append(p.Headers, mesh.TokenHeader{Name: headerName, Prefix: header.ValuePrefix})
			p.KeepsToken = p.KeepsToken || header.Forward
		}
	}
	return nil
}

func (p *jwtProvider) readKeys(e *api.JWTProviderConfigEntry) error {
	set := orZero(e.JSONWebKeySet)
	local := orZero(set.Local)
	switch {
	case countSet(local.JWKS, local.Filename, orZero(set.Remote).URI) != 1:
		return errors.New("it does not have exactly one of a JWKS, a Filename and a URI")
	case local.Filename != "":
		p.KeysFile = local.Filename
		return nil
	case local.JWKS == "":
		return p.readRemoteKeys(set.Remote)
	}
	decoded, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(local.JWKS), ""))
	var keySet struct{ Keys []map[string]any }
	if err != nil || json.Unmarshal(decoded, &keySet) != nil || len(keySet.Keys) == 0 {
		return errors.New(`its JWKS is not the base64 of a JSON object with "keys"`)
	}
	p.Keys = string(decoded)
	return nil
}

func (p *jwtProvider) readRemoteKeys(remote *api.RemoteJWKS) error {
	cluster, err := keyServer("jwks_cluster_"+p.Name, remote)
	if err != nil {
		return err
	}
	p.clusters = []mesh.Cluster{cluster}
	timeout := time.Duration(asCount(remote.RequestTimeoutMs)) * time.Millisecond
	p.RemoteKeys = &mesh.RemoteKeys{
		Download: mesh.Download{
			URI:     strings.TrimSpace(remote.URI),
			Cluster: cluster.Name,
			Timeout: cmp.Or(timeout, defaultCalloutTimeout),
		},
		CacheDuration: cmp.Or(max(remote.CacheDuration, 0), defaultKeysCacheTime),
	}
	if policy := remote.RetryPolicy; policy != nil {
		backOff := orZero(policy.RetryPolicyBackOff)
		p.RemoteKeys.Retries = &mesh.Retries{
			Count:        new(asCount(policy.NumRetries)),
			BaseInterval: backOff.BaseInterval,
			MaxInterval:  backOff.MaxInterval,
		}
	}
	return nil
}

// keyServer returns the cluster for a remote key set. Envoy resolves its name, since it may mean something else here.
func keyServer(name string, remote *api.RemoteJWKS) (mesh.Cluster, error) {
	uri, err := url.Parse(strings.TrimSpace(remote.URI))
	if err != nil {
		return mesh.Cluster{}, fmt.Errorf("its URI %q cannot be read", remote.URI)
	}
	defaultPort := map[string]string{"http": "80", "https": "443"}[uri.Scheme]
	port, _ := strconv.Atoi(cmp.Or(uri.Port(), defaultPort)) // zero is no port
	host := cleanHostname(uri.Hostname())
	ip, ipErr := netip.ParseAddr(host)
	if defaultPort == "" || !mesh.IsPort(port) || ipErr != nil && !isHostname(host) {
		return mesh.Cluster{}, fmt.Errorf("its URI %q is not http:// or https:// with a host", remote.URI)
	}
	config := orZero(remote.JWKSCluster)
	cluster := mesh.Cluster{Name: name, ConnectTimeout: cmp.Or(max(config.ConnectTimeout, 0), defaultConnectTimeout)}
	hosts := []mesh.HostEndpoint{{Host: host, Port: uint16(port)}}
	switch kind := api.ClusterDiscoveryType(strings.ToUpper(string(config.DiscoveryType))); {
	case kind == "" || kind == api.DiscoveryTypeStrictDNS || kind == api.DiscoveryTypeLogicalDNS:
		cluster.DNS = &mesh.DNSEndpoints{Hosts: hosts, Logical: kind == api.DiscoveryTypeLogicalDNS}
	case kind == api.DiscoveryTypeStatic && ipErr == nil:
		cluster.Static = new(ipAddress(ip, uint16(port)))
	default:
		return cluster, fmt.Errorf("the DiscoveryType %q cannot find %q", config.DiscoveryType, host)
	}
	certificates := orZero(config.TLSCertificates)
	if certificates.CaCertificateProviderInstance != nil {
		return cluster, errors.New("it has a CaCertificateProviderInstance, which Envoy does not implement")
	}
	if uri.Scheme == "https" {
		ca := orZero(certificates.TrustedCA)
		// The api module leaves them as JSON has them.
		inlineBytes, _ := base64.StdEncoding.DecodeString(string(ca.InlineBytes))
		cluster.FileTLS = &mesh.FileTLS{
			CAFile:     ca.Filename,
			CAVariable: ca.EnvironmentVariable,
			CAPEM:      cmp.Or(ca.InlineString, string(inlineBytes), string(ca.InlineBytes)),
			SNI:        host,
			OmitsSNI:   !remote.UseSNI,
		}
	}
	return cluster, nil
}
