# For the Consul agent beside a server that has fleet.conf. Its replicas find it by this service.
service {
  name = "xds-admin"
  port = 18002
}
