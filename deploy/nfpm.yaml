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
  - {src: deploy/systemd/fleet.conf, dst: /usr/share/xds/fleet.conf}
  - {src: deploy/systemd/xds-admin.hcl, dst: /usr/share/xds/xds-admin.hcl}
  - {src: LICENSE, dst: /usr/share/doc/xds/copyright}
  - {src: "${STAGE}/deploy/xds.bash", dst: /usr/share/bash-completion/completions/xds, expand: true}
