# One xds on each Nomad client, beside its Consul agent. docs/nomad.md has the steps.
#
# The settings are the items of the Nomad variable nomad/jobs/xds:
#   nomad var put nomad/jobs/xds XDS_FALLBACK=127.0.0.1:8502 consul_token=@xds.token
#
# The items that are listed in "files" below become files, and can change with no restart. Every other item becomes an
# environment variable, and any flag can be set that way.

variable "binary" {
  default = "/usr/bin/xds"
}

variable "driver" {
  default = "exec"
}

locals {
  # Each item, and the variable that gets the path of its file.
  files = {
    consul_token = "CONSUL_HTTP_TOKEN_FILE"
    consul_ca    = "CONSUL_CACERT"
    consul_cert  = "CONSUL_CLIENT_CERT"
    consul_key   = "CONSUL_CLIENT_KEY"
    tls_cert     = "XDS_TLS_CERT"
    tls_key      = "XDS_TLS_KEY"
    only         = "XDS_ONLY_FILE"
    admin_cert   = "XDS_ADMIN_CERT"
    admin_key    = "XDS_ADMIN_KEY"
    admin_ca     = "XDS_REPLICA_CA"
  }

  # Reading a variable that does not exist would block, so it is looked for first.
  with_items = "{{ range nomadVarList \"nomad/jobs/xds\" }}{{ if eq .Path \"nomad/jobs/xds\" }}{{ with nomadVar .Path }}"
  end_items  = "{{ end }}{{ end }}{{ end }}"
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
        for_each = local.files
        content {
          destination = "secrets/${template.key}"
          change_mode = "noop"
          data        = <<-EOT
            ${local.with_items}{{ range .Tuples }}{{ if eq .K "${template.key}" }}{{ .V }}{{ end }}{{ end }}${local.end_items}
          EOT
        }
      }

      # A later line wins, so the items come last. A mistyped file gets a variable that the server warns of.
      template {
        destination = "secrets/env"
        env         = true
        splay       = "30s"
        data        = <<-EOT
          XDS_METRICS_ADDR={{ env "NOMAD_ADDR_metrics" }}
          ${local.with_items}
          {{ range .Keys }}
          {{ if eq . "tls_cert" }}
          XDS_LISTEN=tls://127.0.0.1:18000
          {{ else if eq . "admin_cert" }}
          XDS_ADMIN=127.0.0.1:18001,tls://{{ env "NOMAD_ADDR_replicas" }}
          XDS_REPLICAS=consul:xds-admin
          XDS_REPLICA_NAME=xds.internal
          {{ end }}
          {{ end }}
          {{ range .Tuples }}
          %{~ for item, variable in local.files ~}
          {{ if eq .K "${item}" }}${variable}={{ env "NOMAD_SECRETS_DIR" }}/${item}{{ end }}
          %{~ endfor ~}
          {{ if not (.K | regexMatch "^(${join("|", keys(local.files))})$") }}
          {{ .K }}={{ .V | toJSON }}
          {{ if and (.K | regexMatch "^[a-z]") (not (.K | regexMatch "_proxy$")) }}XDS_UNKNOWN_ITEM_{{ .K }}=1{{ end }}
          {{ end }}
          {{ end }}
          ${local.end_items}
        EOT
      }

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
