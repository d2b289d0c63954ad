# The .deb and the .rpm. tools/dist fills in the variables.
name: xds
version: ${VERSION}
arch: ${GOARCH}
maintainer: The xds authors
description: An Envoy control plane for Consul
license: Apache-2.0
contents:
  - {src: "${STAGE}/xds", dst: /usr/bin/xds, expand: true}
  - {src: deploy/systemd/xds.service, dst: /usr/lib/systemd/system/xds.service}
  - {src: deploy/systemd/xds.sysusers, dst: /usr/lib/sysusers.d/xds.conf}
  - {src: deploy/nomad/xds.nomad.hcl, dst: /usr/share/xds/xds.nomad.hcl}
  - {src: deploy/nomad/gateway.nomad.hcl, dst: /usr/share/xds/gateway.nomad.hcl}
  - {src: deploy/prometheus/alerts.yml, dst: /usr/share/xds/alerts.yml}
  - {src: deploy/grafana/xds.json, dst: /usr/share/xds/dashboard.json}
  - {src: README.md, dst: /usr/share/doc/xds/README.md}
  - {src: CONTRIBUTING.md, dst: /usr/share/doc/xds/CONTRIBUTING.md}
  - {src: LICENSE, dst: /usr/share/doc/xds/LICENSE}
  - {src: examples, dst: /usr/share/doc/xds/examples, type: tree}
  - {src: docs, dst: /usr/share/doc/xds/docs, type: tree}
  - {src: LICENSE, dst: /usr/share/doc/xds/copyright}
  - {src: "${STAGE}/deploy/xds.bash", dst: /usr/share/bash-completion/completions/xds, expand: true}
scripts:
  postinstall: deploy/systemd/postinstall
