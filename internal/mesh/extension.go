package mesh

import "time"

// Extension is one of Consul's Envoy extensions on a chain.
type Extension struct {
	Origin Subject
	// Restricts is set when it may refuse calls. The chain must then deny while it fails.
	Restricts bool
	Insert    InsertionPoint

	// One of these is set.
	Lua   string
	Authz *Authz
	Wasm  *Wasm
	Log   *OTelLog
}

// Fits reports whether the extension concerns a chain with a protocol.
func (e Extension) Fits(protocol Protocol) bool {
	switch {
	case e.Lua != "":
		return protocol.IsHTTP()
	case e.Wasm != nil:
		return e.Wasm.HTTP == protocol.IsHTTP()
	}
	return true
}

// InsertionPoint is where a filter goes among Envoy's. It is never before the intentions, and by default just before
// the last filter.
type InsertionPoint struct {
	First bool
	// FilterName puts it before or After the first filter with that name, or the LastMatch.
	FilterName string
	After      bool
	LastMatch  bool
}

// CallerMetadata tells the extensions who is calling, in the dynamic metadata "consul".
type CallerMetadata struct{}

// Callout is a service that an extension calls.
type Callout struct {
	Cluster   string
	Timeout   time.Duration
	Authority string
	// Headers are added to each call.
	Headers map[string]string
}

// Authz asks a service whether a call may pass, and denies it if there is no answer.
type Authz struct {
	Callout
	// HTTP is nil for a service that speaks gRPC.
	HTTP                   *AuthzHTTP
	StatPrefix             string
	IncludePeerCertificate bool
	// LabelsKey names the part of node.metadata that describes this proxy to the service.
	LabelsKey string

	// The rest is for HTTP chains.
	StatusOnError      uint32
	ClearRouteCache    bool
	MetadataNamespaces []string
	Body               *AuthzBody
}

// AuthzHTTP says what goes to an HTTP authorization service, and what becomes of its answer. The matches test the names
// of headers.
type AuthzHTTP struct {
	PathPrefix              string
	RequestHeaders          []ValueMatch
	UpstreamHeaders         []ValueMatch
	UpstreamHeadersToAppend []ValueMatch
	ClientHeaders           []ValueMatch
	ClientHeadersOnSuccess  []ValueMatch
	MetadataFromHeaders     []ValueMatch
}

// AuthzBody sends a request's body along.
type AuthzBody struct {
	MaxBytes     uint32
	AllowPartial bool
	AsBytes      bool
}

// Wasm is a plugin for HTTP chains, or for TCP ones.
type Wasm struct {
	HTTP          bool
	Name          string
	RootID        string
	Configuration string
	// Capabilities, if any are set, are all that it may use.
	Capabilities []string

	VMID            string
	Runtime         string
	VMConfiguration string
	Environment     map[string]string
	// HostVariables are those of Envoy's own environment that it sees.
	HostVariables []string

	// The code is in a file, or else is a Download with a hash.
	Filename string
	Download Download
	SHA256   string
}

// OTelLog sends access logs to an OpenTelemetry collector. Body and Attributes may hold Envoy's variables.
type OTelLog struct {
	Callout
	Name               string
	Body               string
	Attributes         map[string]string
	ResourceAttributes map[string]string
	FilterState        []string
	// Nil and zero are Envoy's defaults.
	FlushInterval time.Duration
	BufferBytes   *uint32
	Retries       *Retries
}

// PropertyOverride holds all the patches of one extension, since none applies if any is invalid.
type PropertyOverride struct {
	Origin  Subject
	Patches []Patch
}

// Patch sets or clears one field of Envoy's resources.
type Patch struct {
	Resource PatchedResource
	// Applies is set if it concerns the very resource that has the PropertyOverride.
	Applies bool
	// Path is such as /outlier_detection/max_ejection_time/seconds.
	Path string
	// Value is as JSON decodes it. Nil clears the field.
	Value any
}

// PatchedResource is a type of resource, in Consul's words.
type PatchedResource string

// These can be patched.
const (
	PatchedCluster   PatchedResource = "cluster"
	PatchedEndpoints PatchedResource = "cluster-load-assignment"
	PatchedRoutes    PatchedResource = "route"
	PatchedListener  PatchedResource = "listener"
)
