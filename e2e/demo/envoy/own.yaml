# xds bootstrap --identity edge --services api.virtual.consul --gateway 0.0.0.0:8080 --server xds:18000
admin:
  address:
    socket_address:
      address: 127.0.0.1
      port_value: 19000
dynamic_resources:
  ads_config:
    api_type: DELTA_GRPC
    grpc_services:
    - envoy_grpc:
        cluster_name: xds
    set_node_on_first_message_only: true
    transport_api_version: V3
  cds_config:
    ads: {}
    initial_fetch_timeout: 0s
    resource_api_version: V3
node:
  cluster: edge
  id: edge
  metadata:
    xds:
      identity: edge
      services:
      - api.virtual.consul
static_resources:
  clusters:
  - dns_lookup_family: V4_PREFERRED
    load_assignment:
      cluster_name: xds
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address:
                address: xds
                port_value: 18000
    name: xds
    type: STRICT_DNS
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        '@type': type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config:
          http2_protocol_options:
            connection_keepalive:
              interval: 30s
              timeout: 10s
  listeners:
  - address:
      socket_address:
        address: 0.0.0.0
        port_value: 8080
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              '@type': type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
          http2_protocol_options:
            allow_connect: true
          normalize_path: true
          rds:
            config_source:
              ads: {}
              initial_fetch_timeout: 0s
              resource_api_version: V3
            route_config_name: xds
          stat_prefix: gateway
          strip_trailing_host_dot: true
          tracing:
            random_sampling: {}
          upgrade_configs:
          - upgrade_type: websocket
          use_remote_address: true
    name: gateway
