package translate

import (
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"

	"github.com/xds/xds/internal/resource"
)

func TestValidateOpensAnAny(t *testing.T) {
	for prefix, valid := range map[string]bool{"stats": true, "": false, "not UTF-8, so it cannot be packed: \xff": false} {
		filter := networkFilter("proxy", &tcpproxyv3.TcpProxy{StatPrefix: prefix, ClusterSpecifier: &tcpproxyv3.TcpProxy_Cluster{Cluster: "api"}})
		listener := &listenerv3.Listener{FilterChains: []*listenerv3.FilterChain{{Filters: []*listenerv3.Filter{filter}}}}
		if err := resource.Validate(listener); (err == nil) != valid {
			t.Errorf("stat prefix %q: got %v", prefix, err)
		}
	}
}
