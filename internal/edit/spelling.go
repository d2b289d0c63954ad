package edit

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/xds/xds/internal/resolve"
)

// maxShownKey is above the length of any real key. A longer one may be a stray line of a private key.
const maxShownKey = 48

func shownKey(key string) string {
	if len(key) > maxShownKey {
		return "a very long key"
	}
	return strconv.Quote(key)
}

// didYouMean returns the end of a sentence, or "".
func didYouMean(typed string, candidates []string) string {
	const longestName = 256
	if len(typed) > longestName {
		return ""
	}
	if nearest := resolve.Nearest(typed, candidates); nearest != "" {
		return fmt.Sprintf("; did you mean %q?", nearest)
	}
	return ""
}

// fieldsByType caches fieldsOf.
var fieldsByType sync.Map

// fieldsOf returns the fields of a struct, by each of their folded keys.
func fieldsOf(t reflect.Type) map[string]reflect.StructField {
	if cached, ok := fieldsByType.Load(t); ok {
		return cached.(map[string]reflect.StructField)
	}
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(t) {
		if field.IsExported() && !field.Anonymous {
			for _, key := range keysOf(field) {
				fields[foldKey(key)] = field
			}
		}
	}
	fieldsByType.Store(t, fields)
	return fields
}

// keysOf returns the keys under which a config entry may have a field, in any letter case.
func keysOf(field reflect.StructField) []string {
	inJSON, _, _ := strings.Cut(field.Tag.Get("json"), ",")
	keys := append([]string{field.Name, inJSON}, strings.Split(field.Tag.Get("alias"), ",")...)
	return slices.DeleteFunc(keys, func(key string) bool { return key == "" })
}

// fieldFor finds the field that a key stands for, or reports the key.
func (d *decoder) fieldFor(m member, t reflect.Type) (reflect.StructField, bool) {
	field, known := fieldsOf(t)[foldKey(m.key)]
	if !known {
		d.fail(m.line, "%s is not a known key here%s", shownKey(m.key), didYouMean(m.key, keysLike(m.key, t)))
		return field, false
	}
	taken := keysOf(field)
	if d.snakeCase {
		taken = append([]string{snakeCase(field.Name)}, taken[1:]...)
	}
	if !slices.ContainsFunc(taken, func(key string) bool { return strings.EqualFold(key, m.key) }) {
		d.noteSpelling(m.line, shownKey(m.key), taken[0])
	}
	return field, true
}

func (d *decoder) noteSpelling(line int, shown, clean string) {
	d.note(line, "%s is read as %q; write that, since Consul may refuse or ignore this spelling", shown, clean)
}

// keysLike returns the keys of a struct, in the style of a typed one.
func keysLike(typed string, t reflect.Type) (keys []string) {
	for _, field := range fieldsOf(t) {
		if typed == strings.ToLower(typed) {
			keys = append(keys, cmp.Or(field.Tag.Get("alias"), snakeCase(field.Name)))
		} else {
			keys = append(keys, field.Name)
		}
	}
	slices.Sort(keys)
	return keys
}

var wordBoundary = regexp.MustCompile(`([a-z])([A-Z])|([A-Z])([A-Z][a-z])`)

func snakeCase(name string) string {
	return strings.ToLower(wordBoundary.ReplaceAllString(name, "${1}${3}_${2}${4}"))
}

var (
	protocols   = []string{"tcp", "http", "http2", "grpc"}
	tlsVersions = []string{"TLS_AUTO", "TLSv1_0", "TLSv1_1", "TLSv1_2", "TLSv1_3"}
	httpMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE"}
	policies    = []string{"random", "round_robin", "least_request", "ring_hash", "maglev"}
	hashFields  = []string{"header", "cookie", "query_parameter"}
	retryOn     = []string{
		"5xx", "gateway-error", "reset", "connect-failure", "envoy-ratelimited", "retriable-4xx", "refused-stream",
		"cancelled", "deadline-exceeded", "internal", "resource-exhausted", "unavailable",
	}
)

// enumerations holds the clean spellings of the values of fields, by the fields' names.
var enumerations = map[string][]string{
	"Action":                     {"allow", "deny"},
	"BalanceInboundConnections":  {"exact_balance"},
	"BalanceOutboundConnections": {"exact_balance"},
	"DestinationType":            {"service", "prepared_query"},
	"Field":                      hashFields,
	"Kind":                       slices.Concat(entryKinds(), serviceKinds),
	"Match":                      {"exact", "prefix", "suffix", "present", "regex"},
	"MaxVersion":                 tlsVersions,
	"Method":                     httpMethods,
	"Methods":                    httpMethods,
	"MinVersion":                 tlsVersions,
	"Mode":                       {"none", "local", "remote", "direct", "transparent", "failover", "sequential"},
	"MutualTLSMode":              {"strict", "permissive"},
	"Policy":                     policies,
	"Protocol":                   protocols,
	"RetryOn":                    retryOn,
	"Status":                     {"passing", "warning", "critical"},
	"TLSMaxVersion":              tlsVersions,
	"TLSMinVersion":              tlsVersions,
	"Type":                       {"consul", "file", "stderr", "stdout"},
}

// anyCase holds the fields that Consul itself takes in any letter case.
var anyCase = []string{
	"ServiceConfigEntry.Protocol",
	"UpstreamConfig.Protocol",
	"IngressListener.Protocol",
	"APIGatewayListener.Protocol",
	"ServiceRouteHTTPMatch.Methods",
	"IntentionHTTPPermission.Methods",
}

// respell gives an enumerated value its clean spelling.
func (d *decoder) respell(line int, owner, field string, value reflect.Value) {
	if enumerations[field] == nil {
		return
	}
	if value.Kind() == reflect.Slice {
		for i := range value.Len() {
			d.respell(line, owner, field, value.Index(i))
		}
	}
	for _, clean := range enumerations[field] {
		if value.Kind() != reflect.String || value.String() == clean || !strings.EqualFold(value.String(), clean) {
			continue
		}
		if !slices.Contains(anyCase, owner+"."+field) {
			d.noteSpelling(line, strconv.Quote(value.String()), clean)
		}
		value.SetString(clean)
	}
}
