package resolve

import (
	"slices"
	"strconv"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// certificateFiles is an item of xds_certificates, or of a user-run Envoy's certificates.
type certificateFiles struct {
	// name is the CertResource that it stands for, if any.
	name string
	mesh.CertificateFiles
}

// readCertificateFiles numbers the secrets by their place in the list, so that a mistake in one renames no other.
func readCertificateFiles(blocks []*settings) (all []certificateFiles) {
	for i, block := range blocks {
		number := strconv.Itoa(i + 1)
		files := certificateFiles{name: block.text("name")}
		files.Secret = mesh.FileSecretPrefix + number
		files.CertFile = block.text("cert_file")
		files.KeyFile = block.text("key_file")
		block.reportUnread()
		if files.CertFile == "" || files.KeyFile == "" {
			block.problems.Report(mesh.IncompleteTLSFiles, mesh.AboutKey.Described("certificate "+number),
				"it lacks cert_file or key_file, so it is left out",
				"set both")
			continue
		}
		all = append(all, files)
	}
	return all
}

// usableFiles leaves a classic Envoy only the first of each name, since it may not choose by SNI.
func usableFiles(all []certificateFiles, profile mesh.Profile, problems *mesh.Problems) []certificateFiles {
	if profile != mesh.ClassicEnvoy {
		return all
	}
	first := distinctByName(slices.Clone(all), func(files certificateFiles) string { return state.Fold(files.name) })
	if len(first) < len(all) {
		problems.Report(mesh.NeedsCurrentEnvoy, mesh.AboutKey.Named("xds_certificates"),
			"an Envoy before 1.34 is given only the first of a listener's certificates",
			"upgrade Envoy, or put all names into one certificate")
	}
	return first
}

// presentedFiles returns those that some listeners use, and reports the others.
func presentedFiles(
	all []certificateFiles, listeners []mesh.Listener, problems *mesh.Problems,
) (presented []mesh.CertificateFiles) {
	for _, files := range all {
		presents := func(chain mesh.Chain) bool {
			tls := orZero(chain.TLS)
			return tls.Secret == files.Secret || slices.Contains(tls.MoreSecrets, files.Secret)
		}
		if slices.ContainsFunc(listeners, func(l mesh.Listener) bool { return slices.ContainsFunc(l.Chains, presents) }) {
			presented = append(presented, files.CertificateFiles)
			continue
		}
		subject := mesh.AboutKey.Named("xds_certificates")
		problems.Report(mesh.UnusableValue, subject.Worded("%q in xds_certificates", files.CertFile),
			"no listener of the gateway presents it",
			"give it the name of a CertResource, or no name for the listeners with TLS.Enabled")
	}
	return presented
}
