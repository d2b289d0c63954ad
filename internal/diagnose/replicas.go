package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/fleet"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// All replicas have Consul's state, and differ only in their streams. So each reports those, and the one that was asked
// works out the answer.

// ReportPath is the admin port's route for a ReplicaReport.
const ReportPath = "/v1/replica"

// thisServer names the server that answers, where it has no other name.
const thisServer = "this server"

// Replica is a server of the fleet.
type Replica struct {
	Name    string `json:"name"`
	Address string `json:"address"`
	// Self is set for the one that answers.
	Self bool `json:"self,omitempty"`
	// Error is why it gave no report. Its proxies then seem absent.
	Error string `json:"error,omitempty"`
	// Unready and Consul are as in a Status.
	Unready string `json:"unready,omitempty"`
	Consul  string `json:"consul,omitempty"`
	Proxies int    `json:"proxies"`
}

// ReplicaReport is what only one server knows. It passes between replicas, and is no promise to other programs.
type ReplicaReport struct {
	// Process tells a server that is listed twice, or that has asked itself.
	Process string
	Unready string
	Consul  string
	Streams []ads.Report
	// Rights says what the streams' tokens may read, by scope.
	Rights   map[string]rightsSummary
	Findings []reportedFinding
}

func (r ReplicaReport) check() error {
	if r.Process == "" || slices.ContainsFunc(r.Streams, func(stream ads.Report) bool { return !stream.IsValid() }) {
		return errors.New("its answer is not that of this version of xds")
	}
	return nil
}

type reportedFinding struct {
	Problem mesh.WholeProblem
	For     []string
	Count   int
}

func (in *Inspector) process() string {
	in.setUp()
	return in.processName
}

// Report answers the replica whose Process is given.
func (in *Inspector) Report(asker string) ReplicaReport {
	report := ReplicaReport{Process: in.process()}
	if asker == report.Process {
		return report
	}
	report.Unready, report.Consul = in.unready(), in.Store.Trouble()
	report.Rights = map[string]rightsSummary{}
	r := in.Store.View().Survey()
	for _, stream := range in.identifiedStreams(r) {
		report.Streams = append(report.Streams, stream.Report())
		if scope := stream.Node.Scope; scope != "" && report.Rights[scope] == nil {
			report.Rights[scope] = summarizeRights(r.Rights(scope))
		}
	}
	for _, finding := range in.Cache.Findings() {
		report.Findings = append(report.Findings, reportedFinding{finding.Whole(), finding.For, finding.Count})
	}
	return report
}

// others is what the other replicas have reported. It is shared, and zero for a server that has no Fleet.
type others struct {
	// replicas starts with this server, of which it has only the name and the address.
	replicas []Replica
	proxies  []Proxy
	findings []mesh.Finding
	// rights holds those of the proxies' scopes.
	rights map[string]state.Rights
}

// silent returns the names of the replicas that gave no report.
func (o others) silent() (names []string) {
	for _, replica := range o.replicas {
		if replica.Error != "" {
			names = append(names, replica.Name)
		}
	}
	return names
}

// checkSilent returns a warning if some replicas gave no report.
func (o others) checkSilent() Steps {
	names := o.silent()
	if len(names) == 0 {
		return nil
	}
	const text = "the proxies of %d of %d replicas seem absent, since those did not answer: %s"
	return Steps{warningStep(stepServer, text, len(names), len(o.replicas), summarize(names)).withFix("xds status")}
}

// othersCache holds the last reports. Its mutex is held while they are gathered, so that simultaneous questions share
// them. Each asker has been found to have operator:read.
type othersCache struct {
	mu         sync.Mutex
	value      others
	gatheredAt time.Time
}

// reportsLast is short, since people ask again right after a change.
const reportsLast = 250 * time.Millisecond

// others takes fleet.Patience at most.
func (in *Inspector) others(ctx context.Context) others {
	if in.Fleet == nil {
		return others{}
	}
	cache := &in.latestOthers
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if time.Since(cache.gatheredAt) > reportsLast {
		// An asker that leaves must not make the replicas seem silent to the next.
		cache.value = in.gather(context.WithoutCancel(ctx))
		cache.gatheredAt = time.Now()
	}
	return cache.value
}

func (in *Inspector) gather(ctx context.Context) others {
	replicas := in.Fleet.List(in.Store.View().Reader())
	reports := make([]ReplicaReport, len(replicas))
	failures := make([]error, len(replicas))
	var asking sync.WaitGroup
	for i, replica := range replicas {
		asking.Go(func() { failures[i] = replica.Ask(ctx, ReportPath, url.Values{"asker": {in.process()}}, &reports[i]) })
	}
	asking.Wait()

	found := others{replicas: []Replica{{Name: thisServer, Self: true}}, rights: map[string]state.Rights{}}
	seen := map[string]bool{}
	for i, replica := range replicas {
		row := Replica{Name: replica.Name, Address: replica.Address}
		report := reports[i]
		if err := cmp.Or(failures[i], report.check()); err != nil {
			row.Error = fmt.Sprintf("%.300s", err)
			found.replicas = append(found.replicas, row)
			continue
		}
		switch {
		case seen[report.Process]:
		case report.Process == in.process():
			row.Self = true
			found.replicas[0] = row
		default:
			found.add(replica, report)
		}
		seen[report.Process] = true
	}
	return found
}

func (o *others) add(replica fleet.Replica, report ReplicaReport) {
	o.replicas = append(o.replicas, Replica{
		Name:    replica.Name,
		Address: replica.Address,
		Unready: report.Unready,
		Consul:  report.Consul,
		Proxies: len(report.Streams),
	})
	scopes := map[string]string{}
	for scope, summary := range report.Rights {
		scopes[scope] = summary.addTo(o.rights)
	}
	for _, reported := range report.Streams {
		stream := reported.Status()
		stream.Node.Scope = scopes[stream.Node.Scope]
		proxy := newProxy(stream)
		proxy.Replica, proxy.server = replica.Name, &replica
		o.proxies = append(o.proxies, proxy)
	}
	for _, reported := range report.Findings {
		finding := mesh.Finding{Problem: reported.Problem.Problem(), For: reported.For, Count: reported.Count}
		if i := slices.Index(finding.For, thisServer); i >= 0 {
			finding.For[i] = "the replica " + replica.Name
		}
		o.findings = append(o.findings, finding)
	}
}

// mergeFindings lists each Problem once, in the order of snapshot.Cache.Findings.
func mergeFindings(findings []mesh.Finding) []mesh.Finding {
	merged := []mesh.Finding{}
	indexes := map[mesh.Problem]int{}
	for _, finding := range findings {
		i, seen := indexes[finding.Problem]
		if !seen {
			i = len(merged)
			indexes[finding.Problem] = i
			merged = append(merged, mesh.Finding{Problem: finding.Problem})
		}
		merged[i].For = append(merged[i].For, finding.For...)
		merged[i].Count += finding.Count
	}
	for i, finding := range merged {
		// Each replica names a cluster that has a Problem.
		labels := slices.Compact(slices.Sorted(slices.Values(finding.For)))
		merged[i].Count -= len(finding.For) - len(labels)
		merged[i].For = labels[:min(len(labels), maxNamed)]
	}
	slices.SortFunc(merged, func(a, b mesh.Finding) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.Subject.Text, b.Subject.Text), cmp.Compare(a.Cause, b.Cause))
	})
	return merged
}
