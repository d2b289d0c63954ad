package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	httpauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ext_authz/v3"
	networkauthzv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/ext_authz/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
)

const authzFilter = "envoy.filters.http.ext_authz"

func connectionAuthz(authz mesh.Authz) *networkauthzv3.ExtAuthz {
	return &networkauthzv3.ExtAuthz{
		StatPrefix:                 authz.StatPrefix,
		GrpcService:                calloutService(authz.Callout),
		TransportApiVersion:        corev3.ApiVersion_V3,
		IncludePeerCertificate:     authz.IncludePeerCertificate,
		BootstrapMetadataLabelsKey: authz.LabelsKey,
	}
}

func (t translator) requestAuthz(authz mesh.Authz) *httpauthzv3.ExtAuthz {
	config := &httpauthzv3.ExtAuthz{
		StatPrefix:                 authz.StatPrefix,
		TransportApiVersion:        corev3.ApiVersion_V3,
		IncludePeerCertificate:     authz.IncludePeerCertificate,
		BootstrapMetadataLabelsKey: authz.LabelsKey,
		StatusOnError:              &typev3.HttpStatus{Code: typev3.StatusCode(authz.StatusOnError)},
		ClearRouteCache:            authz.ClearRouteCache,
		MetadataContextNamespaces:  append([]string{"consul"}, authz.MetadataNamespaces...),
	}
	if body := authz.Body; body != nil {
		config.WithRequestBody = &httpauthzv3.BufferSettings{
			MaxRequestBytes:     body.MaxBytes,
			AllowPartialMessage: body.AllowPartial,
			PackAsBytes:         body.AsBytes,
		}
	}
	if authz.HTTP == nil {
		config.Services = &httpauthzv3.ExtAuthz_GrpcService{GrpcService: calloutService(authz.Callout)}
		return config
	}
	service := authzHTTPService(authz.Callout, *authz.HTTP)
	config.Services = &httpauthzv3.ExtAuthz_HttpService{HttpService: service}
	if t.profile == mesh.ClassicEnvoy {
		//nolint:staticcheck // classic Envoy has no other field
		service.AuthorizationRequest.AllowedHeaders = headerNames(authz.HTTP.RequestHeaders)
	} else {
		config.AllowedHeaders = headerNames(authz.HTTP.RequestHeaders)
	}
	t.adapt(config)
	return config
}

func authzHTTPService(callout mesh.Callout, http mesh.AuthzHTTP) *httpauthzv3.HttpService {
	return &httpauthzv3.HttpService{
		// Envoy demands a URI, and uses only the cluster.
		ServerUri:            httpURI(mesh.Download{URI: "http://authz", Cluster: callout.Cluster, Timeout: callout.Timeout}),
		PathPrefix:           http.PathPrefix,
		AuthorizationRequest: &httpauthzv3.AuthorizationRequest{HeadersToAdd: calloutHeaders(callout)},
		AuthorizationResponse: &httpauthzv3.AuthorizationResponse{
			AllowedUpstreamHeaders:         headerNames(http.UpstreamHeaders),
			AllowedUpstreamHeadersToAppend: headerNames(http.UpstreamHeadersToAppend),
			AllowedClientHeaders:           headerNames(http.ClientHeaders),
			AllowedClientHeadersOnSuccess:  headerNames(http.ClientHeadersOnSuccess),
			DynamicMetadataFromHeaders:     headerNames(http.MetadataFromHeaders),
		},
	}
}

func headerNames(matches []mesh.ValueMatch) *matcherv3.ListStringMatcher {
	if len(matches) == 0 {
		return nil
	}
	list := &matcherv3.ListStringMatcher{}
	for _, match := range matches {
		list.Patterns = append(list.Patterns, stringMatcher(match))
	}
	return list
}

// withoutAuthz is the config of a route that skips the filter.
func withoutAuthz() map[string]*anypb.Any {
	disabled := &httpauthzv3.ExtAuthzPerRoute{Override: &httpauthzv3.ExtAuthzPerRoute_Disabled{Disabled: true}}
	return map[string]*anypb.Any{authzFilter: pack(disabled)}
}
