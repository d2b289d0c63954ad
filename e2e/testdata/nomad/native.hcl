job "native" {
  group "native" {
    network {
      port "mesh" {}
    }

    service {
      name = "native"
      port = "mesh"
      task = "app"

      connect {
        native = true
      }
    }

    # Consul's own Go library takes the mTLS calls, with the token that Nomad gives a native task.
    task "app" {
      driver = "raw_exec"
      env {
        CONSUL_HTTP_ADDR = "CONSUL_HTTP"
      }
      config {
        command = "/bin/sh"
        args    = ["-c", "APP_PATH -name native -listen 127.0.0.1:9100 & exec consul connect proxy -service native -service-addr 127.0.0.1:9100 -listen :${NOMAD_PORT_mesh}"]
      }
    }
  }
}
