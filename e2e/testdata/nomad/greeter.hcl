job "greeter" {
  group "greeter" {
    network {
      mode = "bridge"
    }

    service {
      name = "greeter"
      port = "9001"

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
        command = "GRPC_PROGRAM"
        args    = ["-name", "greeter", "-serve", "127.0.0.1:9001"]
      }
    }
  }
}
