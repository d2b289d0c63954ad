module github.com/xds/xds/tools/oldprotos

go 1.26

require (
	github.com/envoyproxy/go-control-plane v0.10.3
	google.golang.org/protobuf v1.28.0
)

require (
	github.com/census-instrumentation/opencensus-proto v0.3.0 // indirect
	github.com/cncf/xds/go v0.0.0-20220314180256-7f1daf1720fc // indirect
	github.com/envoyproxy/protoc-gen-validate v0.6.7 // indirect
	github.com/golang/protobuf v1.5.2 // indirect
	go.opentelemetry.io/proto/otlp v0.15.0 // indirect
	google.golang.org/genproto v0.0.0-20220329172620-7be39ac1afc7 // indirect
)
