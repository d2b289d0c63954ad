job "dashboard" {
  group "dashboard" {
    network {
      mode = "bridge"
      port "api" {
        static = 9002
      }
      port "native" {
        static = 9003
      }
    }

    service {
      name = "dashboard"
      port = "9002"

      connect {
        sidecar_service {
          disable_default_tcp_check = true
          proxy {
            upstreams {
              destination_name = "api"
              local_bind_port  = 8080
            }
            upstreams {
              destination_name = "native"
              local_bind_port  = 8081
            }
          }
        }
        sidecar_task {
        }
      }
    }

    task "to-api" {
      driver = "raw_exec"
      config {
        command = "APP_PATH"
        args    = ["-listen", ":9002", "-call", "127.0.0.1:8080"]
      }
    }

    task "to-native" {
      driver = "raw_exec"
      config {
        command = "APP_PATH"
        args    = ["-listen", ":9003", "-call", "127.0.0.1:8081"]
      }
    }
  }
}
