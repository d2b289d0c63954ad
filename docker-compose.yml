# The demo's mesh: docker compose up. docs/demo.md says what to try. It has no ACLs or TLS, so keep it on one machine.
name: xds-demo

x-build: &build
  context: .
  args: {GO_IMAGE: "${GO_IMAGE:-golang:1.26.7}"}

x-app: &app
  build: {<<: *build, target: demo-app}

x-envoy: &envoy
  image: ${ENVOY_IMAGE:-envoyproxy/envoy:v1.40.2}
  user: "101"
  entrypoint: [envoy, --concurrency, "1", --disable-hot-restart, -l, warn, -c]
  volumes: [./e2e/demo/envoy:/demo:ro]
  depends_on: &after-xds
    xds: {condition: service_healthy}
  healthcheck:
    test: [CMD, bash, -c, 'exec 3<>/dev/tcp/127.0.0.1/19000; printf "GET /ready HTTP/1.1\r\nHost: envoy\r\n\r\n" >&3; read -r line <&3; [[ $$line == *200* ]]']
    interval: 2s
    retries: 30

services:
  consul:
    image: &consul ${CONSUL_IMAGE:-hashicorp/consul:1.14.5}
    entrypoint: [consul, agent, -dev, -config-dir, /demo]
    volumes: [./e2e/demo/consul:/demo:ro]
    ports: ["127.0.0.1:8500:8500"]
    healthcheck:
      test: [CMD, consul, config, read, -kind, service-intentions, -name, api]
      interval: 2s
      retries: 30

  xds:
    build: &xds {<<: *build, target: xds}
    command: [serve, --listen, "0.0.0.0:18000", --admin, "0.0.0.0:18001", --insecure]
    environment: &consul-address {CONSUL_HTTP_ADDR: "consul:8500"}
    ports: ["127.0.0.1:18001:18001"]
    depends_on:
      consul: {condition: service_healthy}

  api:
    <<: *app
    command: [-name, api]
  api-sidecar:
    <<: *envoy
    command: [/demo/proxy.yaml, --service-node, api-sidecar-proxy]
    network_mode: service:api

  web:
    <<: *app
    command: [-name, web, -call, "127.0.0.1:9000"]
  web-sidecar:
    <<: *envoy
    command: [/demo/proxy.yaml, --service-node, web-sidecar-proxy]
    network_mode: service:web

  ingress:
    <<: *envoy
    command: [/demo/proxy.yaml, --service-node, ingress]
    ports: ["127.0.0.1:8080:8080"]

  # An Envoy of your own: no registration, and no sidecar.
  edge:
    <<: *envoy
    command: [/demo/own.yaml]
    ports: ["127.0.0.1:8081:8080"]

  # It calls api's virtual IP, and iptables hands the call to its sidecar.
  client:
    <<: *app
    command: [-name, client, -listen, ":8080", -call, "api.virtual.consul:80", -dns, "consul:8600"]
    ports: ["127.0.0.1:8082:8080"]
  client-redirect:
    image: *consul
    entrypoint: [consul, connect, redirect-traffic, -proxy-uid, "101", -proxy-inbound-port, "21000", -exclude-inbound-port, "8080"]
    network_mode: service:client
    cap_add: [NET_ADMIN]
  client-sidecar:
    <<: *envoy
    command: [/demo/proxy.yaml, --service-node, client-sidecar-proxy]
    network_mode: service:client
    depends_on:
      <<: *after-xds
      client-redirect: {condition: service_completed_successfully}

  greeter:
    <<: *app
    entrypoint: [/grpcapp, -name, greeter, -serve, "127.0.0.1:8080"]
  greeter-sidecar:
    <<: *envoy
    command: [/demo/proxy.yaml, --service-node, greeter-sidecar-proxy]
    network_mode: service:greeter

  # A gRPC client with no proxy. Each HTTP request makes it call xds:///HOST.
  grpc-client:
    <<: *app
    entrypoint: [/grpcapp, -listen, ":8080"]
    environment: {GRPC_XDS_BOOTSTRAP: /demo/bootstrap.json}
    volumes: [./e2e/demo/grpc:/demo:ro, certs:/certs:ro]
    ports: ["127.0.0.1:8083:8080"]
    depends_on: [grpc-client-certs]
  grpc-client-certs:
    build: *xds
    command: [certs, --server, "xds:18000", --identity, grpc-client, --dir, /certs]
    volumes: [certs:/certs]
    healthcheck: {disable: true}
    depends_on: *after-xds

  prometheus:
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v2.42.0}
    entrypoint: [prometheus, --config.file, /etc/xds/prometheus.yml, --storage.tsdb.path, /prometheus, --log.level, warn]
    volumes: [./e2e/demo/prometheus.yml:/etc/xds/prometheus.yml:ro, ./deploy/prometheus/alerts.yml:/etc/xds/alerts.yml:ro]
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]
      interval: 2s
      retries: 30

  # docker compose run --rm load
  load:
    build: *xds
    profiles: [load]
    command: [loadtest, --server, "xds:18000"]
    environment: *consul-address
    healthcheck: {disable: true}
    depends_on: *after-xds

volumes:
  # The key stays in memory, and belongs to the images' user.
  certs:
    driver_opts: {type: tmpfs, device: tmpfs, o: "uid=65532,gid=65532,mode=0700"}
