package diagnose

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

const suggestionStart = "; did you mean "

// didYouMean returns the end of a sentence that suggests the nearest known name, or "" if none is near.
func didYouMean(name string, known []string) string {
	nearest := resolve.Nearest(name, known)
	if nearest == "" {
		return ""
	}
	return fmt.Sprintf("%s%q?", suggestionStart, nearest)
}

var shellSafe = regexp.MustCompile(`^[A-Za-z0-9_/][A-Za-z0-9_.:/@-]*$`)

// ShellQuote quotes a name if it needs that to stay one argument of a command that people paste.
func ShellQuote(name string) string {
	if shellSafe.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// maxNamed is how many items of a long list are named.
const maxNamed = 3

// summarize joins the first items of a list, and counts the rest.
func summarize(items []string) string {
	if len(items) > maxNamed {
		return fmt.Sprintf("%s; and %d more", strings.Join(items[:maxNamed], "; "), len(items)-maxNamed)
	}
	return strings.Join(items, "; ")
}

// shortClusterName returns the SUBSET.SERVICE or SERVICE at the start of a cluster's name in Consul's form.
func shortClusterName(cluster string) string {
	name, _, _ := strings.Cut(cluster, ".default.")
	if _, afterPrefix, found := strings.Cut(name, "~"); found {
		return afterPrefix
	}
	return name
}

func describeRoute(route mesh.Route) string {
	conditions := describeMatch(route.Match)
	switch {
	case route.Origin.Text != "" && conditions == "":
		return route.Origin.Text
	case route.Origin.Text != "":
		return fmt.Sprintf("%s (%s)", route.Origin, conditions)
	case route.Status == http.StatusNotFound:
		return "no route"
	case conditions == "":
		return "the default route"
	}
	return "the route for " + conditions
}

func describeMatch(match mesh.Match) string {
	parts := slices.Clone(match.Methods)
	if match.PathExact != "" {
		parts = append(parts, "path "+match.PathExact)
	}
	if match.PathPrefix != "" {
		parts = append(parts, "prefix "+match.PathPrefix)
	}
	if match.PathRegex != "" {
		parts = append(parts, "expression "+match.PathRegex)
	}
	for _, header := range match.Headers {
		parts = append(parts, "header "+header.Name)
	}
	for _, parameter := range match.Query {
		parts = append(parts, "parameter "+parameter.Name)
	}
	return strings.Join(parts, ", ")
}

// peerInCluster finds the peer in Consul's name for the cluster of an import.
var peerInCluster = regexp.MustCompile(`\.default\.([^.]+)\.external\.`)

// describeClusters lists where a route sends requests.
func describeClusters(route mesh.Route) string {
	var clusters []string
	for _, split := range route.Splits {
		cluster := shortClusterName(split.Cluster)
		if match := peerInCluster.FindStringSubmatch(split.Cluster); match != nil {
			cluster += " of peer " + match[1]
		}
		if len(route.Splits) > 1 {
			cluster += " (" + describeShare(route, split) + ")"
		}
		clusters = append(clusters, cluster)
	}
	return cmp.Or(strings.Join(clusters, " and "), "nothing")
}

// describeShare gives a split's weight as a percentage of its route.
func describeShare(route mesh.Route, split mesh.Split) string {
	var total uint32
	for _, each := range route.Splits {
		total += each.Weight
	}
	return fmt.Sprintf("%.4g%%", 100*float64(split.Weight)/float64(total))
}

func describeService(service mesh.ServiceID) string {
	text := strconv.Quote(service.Name)
	switch {
	case service.Peer != "":
		text += " of peer " + strconv.Quote(service.Peer)
	case service.Datacenter != "":
		text += " in datacenter " + service.Datacenter
	}
	return text
}

func describeTarget(target mesh.Target) string {
	target.Service.Name = cmp.Or(target.Service.Name, target.Host)
	text := describeService(target.Service)
	if target.Tag != "" {
		text += " with the tag " + target.Tag
	}
	if target.Filter != "" {
		text += " where " + target.Filter
	}
	if target.Query != "" {
		text += " from the query " + target.Query
	}
	return text
}
