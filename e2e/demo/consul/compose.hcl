# The agent and the services of docker-compose.yml. Each address is a container's name, which xds resolves.
disable_update_check = true
node_name            = "demo"
bind_addr            = "{{ GetInterfaceIP \"eth0\" }}"
client_addr          = "0.0.0.0"
log_level            = "warn"

services {
  name    = "api"
  address = "api"
  port    = 8080
  # The app listens on loopback, so this passes only through the listener that xds opens for it.
  check {
    name     = "exposed"
    http     = "http://api:8080/health"
    interval = "2s"
  }
  connect {
    sidecar_service {
      port = 21000
      check {
        name     = "listening"
        tcp      = "api:21000"
        interval = "2s"
      }
      proxy {
        expose {
          checks = true
        }
      }
    }
  }
}

services {
  name    = "web"
  address = "web"
  port    = 8080
  connect {
    sidecar_service {
      port = 21000
      check {
        name     = "listening"
        tcp      = "web:21000"
        interval = "2s"
      }
      proxy {
        upstreams {
          destination_name = "api"
          local_bind_port  = 9000
        }
      }
    }
  }
}

services {
  name    = "client"
  address = "client"
  port    = 8080
  connect {
    sidecar_service {
      port = 21000
      check {
        name     = "listening"
        tcp      = "client:21000"
        interval = "2s"
      }
      proxy {
        mode = "transparent"
      }
    }
  }
}

services {
  name    = "greeter"
  address = "greeter"
  port    = 8080
  connect {
    sidecar_service {
      port = 21000
      check {
        name     = "listening"
        tcp      = "greeter:21000"
        interval = "2s"
      }
    }
  }
}

services {
  kind    = "ingress-gateway"
  name    = "ingress"
  address = "ingress"
  port    = 8443
}
