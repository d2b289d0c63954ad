package resolve

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// OwnEnvoy is what a user-run Envoy or a gRPC library asks for.
type OwnEnvoy struct {
	// Identity is the mesh service that it acts as, if any.
	Identity mesh.ServiceID
	// Services holds its patterns when Explicit is set. Otherwise a wildcard gets everything.
	Services []string
	Explicit bool
	// Forwarded names further clusters, for its TCP listeners. They get no host.
	Forwarded []string
	// ServerCluster is the cluster in its bootstrap that leads to xds. Only an Envoy without ADS must name it.
	ServerCluster string
	// IsGo is set for gRPC's Go library, which differs from the others.
	IsGo bool
	// Problems are the mistakes in its metadata.
	Problems mesh.Problems

	// publishesNames and publishesTags say which hosts the ready route table has.
	publishesNames bool
	publishesTags  bool
	defaults       ownSettings
	overrides      []ownOverride
	certificates   []certificateFiles
}

// ParseOwnEnvoy reads the value of node.metadata.xds, less its token.
func ParseOwnEnvoy(metadata any) (own OwnEnvoy) {
	subject := mesh.AboutKey.Described("node.metadata.xds")
	values, isMap := metadata.(map[string]any)
	malformed := !isMap && metadata != nil && metadata != true
	if malformed {
		own.Problems.Report(mesh.InvalidMetadata, subject,
			"it is not a map, so no service is selected",
			"write xds: {services: [NAME.service.consul]}")
	}
	s := newSettings(&own.Problems)
	s.addLayer(subject, values)
	own.Identity = mesh.Local(s.text("identity"))
	own.Services = readNames(s, "services")
	own.Forwarded = readNames(s, "forwarded")
	own.ServerCluster = s.text("cluster")
	own.publishesNames, own.publishesTags = readPublish(s)
	own.defaults = readOwnSettings(s.section("defaults"))
	own.overrides = readOwnOverrides(s.blocks("overrides"))
	own.Problems.Add(own.unusedHashProblems()...)
	own.certificates = readCertificateFiles(s.blocks("certificates"))
	s.accept(tokenKey)
	if _, isUnreadable := values[tokenKey].(unreadableToken); isUnreadable {
		own.Problems.Report(mesh.InvalidMetadata, mesh.AboutKey.Described(`key "token" in node.metadata.xds`),
			"it is not a string, so it is ignored",
			"write the token's secret ID alone, in quotes")
	}
	s.reportUnread()

	// What was mistyped must select and publish nothing, not everything.
	isMistyped := func(known string) bool {
		return !s.has(known) && slices.ContainsFunc(s.keys(), func(key string) bool { return Nearest(key, s.asked) == known })
	}
	own.Explicit = malformed || isMistyped("services") || lookUp(values, "services") != nil
	own.publishesNames = own.publishesNames && !isMistyped("publish")
	return own
}

// ShareableMetadata returns a value of node.metadata.xds that means the same to ParseOwnEnvoy, without what its unknown
// keys hold. One of those may be a mistyped token.
func ShareableMetadata(metadata any) any {
	values, isMap := metadata.(map[string]any)
	if !isMap {
		return metadata == nil || metadata == true
	}
	known := []string{"identity", "services", "forwarded", "cluster", "publish", "defaults", "overrides", "certificates"}
	shareable := maps.Clone(values)
	for key := range values {
		if !slices.Contains(known, foldKey(key)) {
			shareable[key] = true
		}
	}
	return shareable
}

const tokenKey = "token"

// unreadableToken stands in for a value that is no string, and may still hold a secret.
type unreadableToken struct{}

// CutToken takes the ACL token out of a value of node.metadata.xds, so that nothing keeps or shows it.
func CutToken(metadata any) mesh.Secret {
	values, _ := metadata.(map[string]any)
	written := lookUp(values, tokenKey)
	token, isString := written.(string)
	maps.DeleteFunc(values, func(key string, _ any) bool { return foldKey(key) == tokenKey })
	if written != nil && !isString {
		values[tokenKey] = unreadableToken{}
	}
	return mesh.Secret(token)
}

// readNames returns clean names, sorted.
func readNames(s *settings, key string) []string {
	names, _ := s.list(key)
	for i, name := range names {
		names[i] = CleanName(name)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func readPublish(s *settings) (names, tags bool) {
	const key = "publish"
	items, _ := s.list(key)
	for _, item := range items {
		switch strings.ToLower(item) {
		case "names":
			names = true
		case "tags":
			tags = true
		default:
			s.problems.Report(mesh.UnusableValue, mesh.AboutKey.Described(`key "publish" in node.metadata.xds`),
				fmt.Sprintf("%q is not known, so it is ignored", item),
				"use names, tags or both")
		}
	}
	return names || !s.has(key), tags
}

// patterns returns Services, or what no list stands for.
func (own OwnEnvoy) patterns() []string {
	switch {
	case own.Explicit:
		return own.Services
	case own.Identity.IsZero():
		return []string{wildcard + serviceSuffix}
	}
	return []string{wildcard + serviceSuffix, wildcard + virtualSuffix}
}
