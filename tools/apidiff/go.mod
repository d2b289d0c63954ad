module github.com/xds/xds/tools/apidiff

go 1.26.7

tool golang.org/x/exp/cmd/apidiff

require (
	golang.org/x/exp v0.0.0-20261211212107-2c960c75c82f // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
)
