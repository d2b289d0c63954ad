package translate

import (
	"maps"
	"path"

	"github.com/xds/xds/internal/mesh"
)

// GRPCBootstrap returns the file that points a gRPC library at the server, in the types that JSON has.
func GRPCBootstrap(b mesh.Bootstrap) map[string]any {
	own := maps.Clone(b.Own)
	if b.Token != "" {
		own["token"] = string(b.Token)
	}
	bootstrap := map[string]any{
		"node": map[string]any{"id": b.NodeID, "cluster": b.Cluster, "metadata": map[string]any{"xds": own}},
		"xds_servers": []any{map[string]any{
			"server_uri":      b.Target(),
			"channel_creds":   []any{channelCredentials(b)},
			"server_features": []any{"xds_v3"},
		}},
	}
	if b.CertsDir == "" {
		return bootstrap
	}
	bootstrap["server_listener_resource_name_template"] = mesh.ServerListenerPrefix + "%s"
	bootstrap["certificate_providers"] = map[string]any{mesh.CertificateProvider: map[string]any{
		"plugin_name": "file_watcher",
		"config": map[string]any{
			"certificate_file":    path.Join(b.CertsDir, mesh.LeafFile),
			"private_key_file":    path.Join(b.CertsDir, mesh.LeafFile),
			"ca_certificate_file": path.Join(b.CertsDir, mesh.RootsFile),
			"refresh_interval":    mesh.RereadFiles.String(),
		},
	}}
	return bootstrap
}

func channelCredentials(b mesh.Bootstrap) map[string]any {
	if b.CAFile == "" {
		return map[string]any{"type": "insecure"}
	}
	files := map[string]any{"ca_certificate_file": b.CAFile}
	if b.CertFile != "" {
		files["certificate_file"] = b.CertFile
		files["private_key_file"] = b.KeyFile
	}
	return map[string]any{"type": "tls", "config": files}
}
