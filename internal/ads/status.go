package ads

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// State is how far a stream has come.
type State string

// The states of a stream.
const (
	Waiting State = "waiting"
	Serving State = "serving"
	Relayed State = "relayed"
	Refused State = "refused"
)

// Cause is why a stream is Waiting or was Refused.
type Cause int

// The values of Cause.
const (
	// OtherCause is a refusal that only the Reason describes, such as a limit. A stream that is Serving or Relayed has
	// it too.
	OtherCause Cause = iota
	// NotSynced is a wait for the server to catch up with Consul.
	NotSynced
	// TokenUnconfirmed is a wait for Consul to confirm the token. One that it does not know waits here at first.
	TokenUnconfirmed
	// NotRegistered is a wait for a proxy with the client's node.id to appear in the catalog.
	NotRegistered
	// LeafUnsigned is a wait for Consul to sign the client's certificate.
	LeafUnsigned
	// TokenRefused is the refusal of a token that is unknown or lacks a permission.
	TokenRefused
	// InvalidNode is the refusal of a node that has no ID, or whose ID and metadata are too large.
	InvalidNode
)

// Status describes a client with open streams, or one that was refused a short while ago.
type Status struct {
	State State
	// Reason says to people why the stream is not Serving, or only in part. Code goes by Cause.
	Reason string
	Cause  Cause

	// ID, Cluster and Envoy are what the client says: node.id, node.cluster and its version.
	ID      string
	Cluster string
	Envoy   string
	// Peer is the address that it connects from.
	Peer string
	// Node is what it is served, and Proxy its registration. They are zero until the client has been identified.
	Node  nodes.Key `json:"-"`
	Proxy nodes.Proxy
	// Unconfigured is set while the client has no configuration, from this stream or an earlier one.
	Unconfigured bool
	// Types has an entry for each type that a served client has asked for, or that a relayed one has answered.
	Types map[string]Sync

	// Takes is set for a user-run client that is being served.
	Takes Takes
	// KeepsFiles is set for xds certs.
	KeepsFiles bool
	// Relayed holds the listeners, clusters and endpoints that Consul has sent to a relayed client.
	Relayed *RelayedResources `json:"-"`

	metadata json.RawMessage
	// reported holds the Problems of another replica's client.
	reported    []mesh.Problem
	nodeName    string
	otherTenant bool
	// isOneOfMany is set for a client that may have several streams at once.
	isOneOfMany bool
	// protocols has one for each stream, and none for a client that was refused.
	protocols []*protocol
}

// Takes is what a user-run client has subscribed to.
type Takes struct {
	// AllClusters is set when it takes those that its metadata selects, and ClustersByName once it has asked for any.
	AllClusters    bool
	ClustersByName bool
	// ReadyRoutes is set when it uses the route table mesh.OwnRoutes.
	ReadyRoutes bool
	// Endpoints holds the names of those, in no order.
	Endpoints []string
}

// Sync says whether a client has taken what it should hold of one type.
type Sync struct {
	State SyncState `json:"state"`
	// Message is the client's reason for a rejection, or says that it has been pending for too long.
	Message string `json:"message,omitempty"`

	// rejected names the resources that Message is about.
	rejected []string
}

// SyncState is the State of a Sync.
type SyncState string

// The values of SyncState.
const (
	InSync   SyncState = "in_sync"
	Pending  SyncState = "pending"
	Rejected SyncState = "rejected"
)

// Holdings is what a client has been sent.
type Holdings struct {
	// Resources include its private keys.
	Resources []*resource.Resource
	// Expires is when the first of its certificates does, if it has any.
	Expires time.Time
}

// Streams returns the status of every client. One that is trying again after a refusal shows as refused.
func (s *Server) Streams() []Status {
	refused := s.refusals.all()
	all := slices.Collect(maps.Values(refused))
	for _, st := range s.streams.all() {
		status, key := st.status()
		_, wasRefused := refused[key]
		retrying := wasRefused && status.State == Waiting
		if status.State != noState && !retrying {
			all = append(all, status)
		}
	}
	return mergeStreams(all)
}

// Likely returns which of the proxies with its ID an unidentified client would be taken for. It proves nothing.
func (s Status) Likely(proxies []nodes.Proxy) (nodes.Proxy, bool) {
	if s.Node.IsOwn() || s.Proxy.ID != "" || s.otherTenant {
		return nodes.Proxy{}, false
	}
	c := client{nodeName: s.nodeName, peer: s.Peer}
	proxies = c.onItsNode(proxies)
	if len(proxies) > 1 {
		proxies = slices.DeleteFunc(proxies, func(p nodes.Proxy) bool { return !c.isAt(p) })
	}
	if len(proxies) != 1 {
		return nodes.Proxy{}, false
	}
	return proxies[0], true
}

// Expected completes the Status of a registered proxy that has no stream, with what --fallback would decide for it.
func (s *Server) Expected(absent Status) Status {
	if fallback := s.options.Fallback; fallback != nil {
		absent.Node.MayRelay, absent.Node.ServesNewer = true, fallback.ServeNewer
		absent.Reason = fallback.Reason(absent.Proxy, nil)
	}
	return absent
}

// Holdings returns what the client has been sent. It is empty unless a stream is still being served.
func (s Status) Holdings() (all Holdings) {
	for _, p := range s.protocols {
		all.add(p.holdings())
	}
	slices.SortFunc(all.Resources, func(a, b *resource.Resource) int {
		return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// Problems returns those of what the client has been sent.
func (s Status) Problems() mesh.Problems {
	problems := mesh.Problems(slices.Clip(s.reported))
	for _, p := range s.protocols {
		problems.Add(p.problems()...)
	}
	return problems
}

// refused returns the Status that stays of a stream after its refusal.
func (s Status) refused(cause Cause, reason string) Status {
	s.State = Refused
	s.Cause = cause
	s.Reason = reason
	s.Types = nil
	s.Takes = Takes{}
	s.Relayed = nil
	s.protocols = nil
	return s
}
