variable "name" {
  default = "api-v1"
}

job "api" {
  update {
    max_parallel     = 1
    min_healthy_time = "1s"
  }

  group "api" {
    count          = 2
    shutdown_delay = "2s"

    network {
      mode = "bridge"
    }

    service {
      name = "api"
      port = "9001"

      check {
        name     = "alive"
        type     = "http"
        path     = "/health"
        expose   = true
        interval = "1s"
        timeout  = "1s"
      }
      check {
        name     = "ready"
        type     = "http"
        path     = "/ready?full=1"
        expose   = true
        interval = "1s"
        timeout  = "1s"
      }

      connect {
        sidecar_service {
          disable_default_tcp_check = true
        }
        sidecar_task {
        }
      }
    }

    task "app" {
      driver = "raw_exec"
      config {
        command = "APP_PATH"
        args    = ["-name", var.name, "-listen", "127.0.0.1:9001"]
      }
    }
  }
}
