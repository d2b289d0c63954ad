job "ingress" {
  group "bridge" {
    network {
      mode = "bridge"
      port "inbound" {
        static = 8080
        to     = 8080
      }
    }

    service {
      name = "bridge-ingress"
      port = "8080"

      connect {
        gateway {
          proxy {}
          ingress {
            listener {
              port     = 8080
              protocol = "http"
              service {
                name  = "api"
                hosts = ["api.test"]
              }
            }
          }
        }
        sidecar_task {
        }
      }
    }
  }

  group "host" {
    network {
      mode = "host"
      port "admin" {
        static = 19090
      }
    }

    service {
      name = "host-ingress"
      port = "admin"

      connect {
        gateway {
          proxy {}
          ingress {
            listener {
              port     = 8090
              protocol = "http"
              service {
                name  = "api"
                hosts = ["api.test"]
              }
            }
          }
        }
        sidecar_task {
          env {
            CONSUL_GRPC_ADDR = "XDS_URL"
          }
        }
      }
    }
  }
}
