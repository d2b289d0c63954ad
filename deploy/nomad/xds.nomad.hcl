# One xds on each Nomad client, beside its Consul agent. docs/nomad.md has the steps.
#
# Every item of the Nomad variable nomad/jobs/xds becomes an environment variable, and any flag can be set that way:
#   nomad var put nomad/jobs/xds CONSUL_HTTP_TOKEN=... XDS_FALLBACK=127.0.0.1:8502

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
    }

    # Sidecars cannot start without it, so it never gives up.
    restart {
      mode     = "delay"
      delay    = "1s"
      attempts = 10
      interval = "1m"
    }

    service {
      name    = "xds"
      address = "127.0.0.1"
      port    = "admin"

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

      template {
        destination = "secrets/env"
        env         = true
        splay       = "30s"
        data        = <<-EOT
          {{ range nomadVarList "nomad/jobs/xds" }}{{ with nomadVar .Path }}{{ range .Tuples }}
          {{ .K }}={{ .V | toJSON }}
          {{ end }}{{ end }}{{ end }}
        EOT
      }

      resources {
        cpu    = 200
        memory = 512
      }
    }
  }
}
