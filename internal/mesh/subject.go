package mesh

import (
	"fmt"
	"strconv"
)

// Subject is the thing that a Problem is about. In JSON it is its Text alone.
//
// Problems are compared whole, to list each once. So two Subjects with one Text must be equal in the other fields too.
type Subject struct {
	Kind SubjectKind
	// Service is the service that the thing is or belongs to, spelled as the user wrote it. It may be zero.
	Service ServiceID
	// Name tells the thing from others of its Kind and Service: a key, a host, an intention's source.
	Name string
	// Text describes it in the user's terms.
	Text string
}

// SubjectKind is the kind of thing that a Subject is. Its value is the word that introduces the thing's name.
type SubjectKind string

// The kinds of Subject.
const (
	AboutMesh          SubjectKind = "mesh"
	AboutDatacenter    SubjectKind = "datacenter"
	AboutPeer          SubjectKind = "peer"
	AboutNode          SubjectKind = "node"
	AboutService       SubjectKind = "service"
	AboutLinkedService SubjectKind = "linked service"
	AboutInstance      SubjectKind = "instance"
	AboutHostname      SubjectKind = "hostname"
	AboutQuery         SubjectKind = "prepared query"
	// AboutEntry is a config entry or a part of one. Name is the entry's kind.
	AboutEntry SubjectKind = "config entry"
	// AboutIntention has the destination as Service, and the source as Name.
	AboutIntention SubjectKind = "intention"

	AboutProxy            SubjectKind = "proxy"
	AboutGateway          SubjectKind = "gateway"
	AboutUpstream         SubjectKind = "upstream"
	AboutApp              SubjectKind = "app"
	AboutPublicListener   SubjectKind = "public listener"
	AboutOutboundListener SubjectKind = "outbound listener"
	AboutIngressListener  SubjectKind = "listener"
	// AboutRoute is a route of an API gateway, or a part of one. Name is the route's.
	AboutRoute SubjectKind = "route"
	// AboutTag is a tag that claims a route. Name is the tag's value.
	AboutTag          SubjectKind = "tag"
	AboutHost         SubjectKind = "host"
	AboutExposedPath  SubjectKind = "exposed path"
	AboutExposedCheck SubjectKind = "exposed check"
	AboutExtension    SubjectKind = "Envoy extension"
	// AboutKey is a key of a config map, or a field with the same role.
	AboutKey    SubjectKind = "key"
	AboutHeader SubjectKind = "header"
	// AboutCluster is a cluster's name, or a pattern of names, that a user-run Envoy asks for.
	AboutCluster  SubjectKind = "cluster"
	AboutResource SubjectKind = "resource"
)

// Named returns the thing of this kind with a name. The quotes in its Text keep a user's words from passing for ours.
func (k SubjectKind) Named(name string) Subject {
	return Subject{Kind: k, Name: name, Text: string(k) + " " + strconv.Quote(name)}
}

// Of returns the thing of this kind that a service's name identifies.
func (k SubjectKind) Of(service ServiceID) Subject {
	text := string(k) + " " + strconv.Quote(service.Name)
	if service.Peer != "" {
		text += " of peer " + strconv.Quote(service.Peer)
	}
	return Subject{Kind: k, Service: service, Text: text}
}

// Described returns a thing of this kind that needs no name.
func (k SubjectKind) Described(text string) Subject { return Subject{Kind: k, Text: text} }

// Worded returns the same Subject with another Text.
func (s Subject) Worded(format string, args ...any) Subject {
	s.Text = fmt.Sprintf(format, args...)
	return s
}

func (s Subject) String() string { return s.Text }

// MarshalText gives JSON and logs the Text.
func (s Subject) MarshalText() ([]byte, error) { return []byte(s.Text), nil }

// UnmarshalText restores only the Text.
func (s *Subject) UnmarshalText(text []byte) error {
	*s = Subject{Text: string(text)}
	return nil
}
