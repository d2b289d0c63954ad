package edit

import (
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"
)

func checkIntentions(entry *api.ServiceIntentionsConfigEntry) error {
	return firstError(
		checkIntentionName(entry.Name),
		refuseIf(len(entry.Sources) == 0 && entry.JWT == nil, "there are no Sources; delete the entry instead"),
		each(entry.Sources, func(source *api.SourceIntention) error {
			return within(checkSource(source, entry.Name), "the source %q", source.Name)
		}),
		unique(entry.Sources, func(source *api.SourceIntention) string {
			parts := []string{source.Peer, source.SamenessGroup, source.Partition, source.Namespace, source.Name}
			path := strings.FieldsFunc(strings.Join(parts, "/"), func(r rune) bool { return r == '/' })
			return fmt.Sprintf("the source %q", strings.Join(path, "/"))
		}),
	)
}

func checkIntentionName(name string) error {
	return firstError(
		refuseIf(name == "", "there is no Name"),
		refuseIf(name != wildcard && strings.Contains(name, wildcard), "* must be the whole Name, not a part of %q", name),
	)
}

func checkSource(source *api.SourceIntention, destination string) error {
	hasPermissions := len(source.Permissions) > 0
	return firstError(
		checkIntentionName(source.Name),
		refuseIf(strings.Contains(source.Peer, wildcard), "Peer cannot have a *"),
		refuseIf(hasPermissions == (source.Action != ""), "there must be either an Action or Permissions"),
		oneOf("Action", source.Action, "allow", "deny"),
		oneOf("Type", source.Type, "consul"),
		refuseIf(len(source.Description) > maxMetaValue, "Description is longer than %d bytes", maxMetaValue),
		refuseIf(len(source.LegacyMeta) > 0, "only the older intention API can set LegacyMeta; remove it"),
		refuseIf(hasPermissions && destination == wildcard, "intentions to * cannot have Permissions"),
		numbered("permission", source.Permissions, checkPermission),
	)
}

func checkPermission(permission *api.IntentionPermission) error {
	match := orZero(permission.HTTP)
	conditions := countSet(match.PathExact, match.PathPrefix, match.PathRegex) + len(match.Header) + len(match.Methods)
	return firstError(
		refuseIf(permission.Action == "", "there is no Action"),
		oneOf("Action", permission.Action, "allow", "deny"),
		refuseIf(conditions == 0 && permission.JWT == nil, "HTTP must have a path, a header or a method"),
		checkPath(match.PathExact, match.PathPrefix, match.PathRegex),
		numbered("header", match.Header, func(h api.IntentionHTTPHeaderPermission) error {
			return checkMatcher(h.Name, ifSet(h.Present), h.Exact, h.Prefix, h.Suffix, h.Contains, h.Regex)
		}),
		checkMethods(match.Methods),
	)
}
