# An Envoy on each Nomad client that routes by the services' xds-route tags. docs/load-balancer.md has the steps.
#
# In the Nomad variable nomad/jobs/gateway, each item XDS_* sets a flag of xds bootstrap. The items cert and key turn on
# HTTPS, and can be renewed with no restart. The item consul_ca is for an xds that has TLS:
#   nomad var put nomad/jobs/gateway XDS_TOKEN=... cert=@cert.pem key=@key.pem

variable "binary" {
  default = "/usr/bin/xds"
}

variable "envoy" {
  default = "/usr/bin/envoy"
}

variable "driver" {
  default = "exec"
}

variable "http_port" {
  default = 8080
}

variable "https_port" {
  default = 8443
}

job "gateway" {
  type = "system"

  update {
    max_parallel = 1
  }

  group "gateway" {
    network {
      port "http" {
        static = var.http_port
      }
      port "https" {
        static = var.https_port
      }
      port "admin" {}
    }

    service {
      name = "gateway"
      port = "http"

      # Envoy opens the port only when it has its routes.
      check {
        type     = "tcp"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "envoy" {
      driver = var.driver

      # What is in front gets time to see it leave Consul.
      shutdown_delay = "5s"

      config {
        command = "/bin/sh"
        args = [
          "-c",
          "\"$0\" bootstrap > \"$2\" && exec \"$1\" --config-path \"$2\" --disable-hot-restart --concurrency 2",
          var.binary,
          var.envoy,
          "${NOMAD_SECRETS_DIR}/envoy.yaml",
        ]
      }

      template {
        destination = "secrets/env"
        env         = true
        splay       = "30s"
        data        = <<-EOT
          XDS_NODE_ID=gateway-{{ env "node.unique.name" }}
          XDS_SERVICES=*.service.consul
          XDS_PUBLISH=tags
          XDS_ENVOY_ADMIN=127.0.0.1:{{ env "NOMAD_PORT_admin" }}
          XDS_GATEWAY=0.0.0.0:{{ env "NOMAD_PORT_http" }}
          {{ range nomadVarList "nomad/jobs/gateway" }}{{ if eq .Path "nomad/jobs/gateway" }}{{ with nomadVar .Path }}
          {{ range .Keys }}{{ if eq . "cert" }}
          XDS_GATEWAY=0.0.0.0:{{ env "NOMAD_PORT_http" }},tls://0.0.0.0:{{ env "NOMAD_PORT_https" }}
          XDS_GATEWAY_CERT={{ env "NOMAD_SECRETS_DIR" }}/tls/cert.pem
          XDS_GATEWAY_KEY={{ env "NOMAD_SECRETS_DIR" }}/tls/key.pem
          {{ else if eq . "consul_ca" }}
          XDS_CA_FILE={{ env "NOMAD_SECRETS_DIR" }}/tls/consul_ca.pem
          {{ end }}{{ end }}
          {{ range .Tuples }}
          {{ if regexMatch "^XDS_" .K }}{{ .K }}={{ .V | toJSON }}{{ end }}
          {{ end }}
          {{ end }}{{ end }}{{ end }}
        EOT
      }

      # Nomad moves a new file into place, and Envoy then reads both again.
      dynamic "template" {
        for_each = ["cert", "key", "consul_ca"]
        content {
          destination = "secrets/tls/${template.value}.pem"
          change_mode = "noop"
          data        = <<-EOT
            {{ range nomadVarList "nomad/jobs/gateway" }}{{ if eq .Path "nomad/jobs/gateway" }}{{ with nomadVar .Path -}}
            {{ range .Tuples }}{{ if eq .K "${template.value}" }}{{ .V }}{{ end }}{{ end }}
            {{- end }}{{ end }}{{ end }}
          EOT
        }
      }

      resources {
        cpu    = 500
        memory = 256
      }
    }
  }
}
