job "shop" {
  group "shop" {
    network {
      port "http" {}
    }

    service {
      name = "shop"
      port = "http"
      tags = ["xds-route=shop.test"]
    }

    task "app" {
      driver = "raw_exec"
      config {
        command = "APP_PATH"
        args    = ["-name", "shop", "-listen", "${NOMAD_ADDR_http}"]
      }
    }
  }
}
