# One xds on each Nomad client, beside its Consul agent. docs/nomad.md has the steps.
#
# Every item of the Nomad variable nomad/jobs/xds becomes an environment variable, and any flag can be set that way:
#   nomad var put nomad/jobs/xds CONSUL_HTTP_TOKEN=... XDS_FALLBACK=127.0.0.1:8502
#
# With the items cert, key and ca, the servers find each other as the Consul service xds-admin, and each answers for
# all. The certificate needs the name xds.internal, or that in XDS_REPLICA_NAME.

variable "binary" {
  default = "/usr/bin/xds"
}

variable "driver" {
  default = "exec"
}

job "xds" {
  type     = "system"
  priority = 90

  update {
    max_parallel = 1
  }

  group "xds" {
    network {
      port "xds" {
        static = 18000
      }
      port "admin" {
        static = 18001
      }
      port "replicas" {
        static = 18002
      }
      port "metrics" {
        static = 18003
      }
    }

    # Sidecars cannot start without it, so it never gives up.
    restart {
      mode     = "delay"
      delay    = "1s"
      attempts = 10
      interval = "1m"
    }

    service {
      name = "xds-admin"
      port = "replicas"
    }

    # Prometheus can find the servers by this one.
    service {
      name = "xds"
      port = "metrics"

      check {
        type     = "http"
        path     = "/readyz"
        interval = "5s"
        timeout  = "2s"
      }
    }

    task "xds" {
      driver = var.driver

      config {
        command = var.binary
        # The only server of this client has no other to hand its streams to.
        args = ["serve", "--drain-time", "0s"]
      }

      # Keep this a little under the memory below.
      env {
        GOMEMLIMIT = "450MiB"
      }

      # The server reads these again when they change.
      dynamic "template" {
        for_each = ["cert", "key", "ca"]
        content {
          destination = "secrets/${template.value}.pem"
          change_mode = "noop"
          data        = <<-EOT
            {{ range nomadVarList "nomad/jobs/xds" }}{{ with nomadVar .Path -}}
            {{ range .Tuples }}{{ if eq .K "${template.value}" }}{{ .V }}{{ end }}{{ end }}
            {{- end }}{{ end }}
          EOT
        }
      }

      template {
        destination = "secrets/env"
        env         = true
        splay       = "30s"
        data        = <<-EOT
          XDS_METRICS_ADDR={{ env "NOMAD_ADDR_metrics" }}
          {{ range nomadVarList "nomad/jobs/xds" }}{{ with nomadVar .Path }}
          {{ range .Keys }}{{ if eq . "cert" }}
          XDS_ADMIN=127.0.0.1:18001,tls://{{ env "NOMAD_ADDR_replicas" }}
          XDS_ADMIN_CERT={{ env "NOMAD_SECRETS_DIR" }}/cert.pem
          XDS_ADMIN_KEY={{ env "NOMAD_SECRETS_DIR" }}/key.pem
          XDS_REPLICAS=consul:xds-admin
          XDS_REPLICA_CA={{ env "NOMAD_SECRETS_DIR" }}/ca.pem
          XDS_REPLICA_NAME=xds.internal
          {{ end }}{{ end }}
          {{ range .Tuples }}{{ if not (.K | regexMatch "^(cert|key|ca)$") }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
