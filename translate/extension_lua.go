package translate

import (
	luav3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/lua/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"

	"github.com/xds/xds/internal/mesh"
)

// Envoy lets a request or a response go on when its script raises an error. These lines around a script answer 500
// instead. The first has no line break, so that errors keep their line numbers.
const (
	beforeRequiredScript = "local function script(...) "
	afterRequiredScript  = `
end
script()
local on_request = envoy_on_request
if on_request then
  envoy_on_request = function(handle)
    local ok, cause = pcall(on_request, handle)
    if not ok then
      handle:logErr(tostring(cause))
      handle:respond({[":status"] = "500"}, "a required Lua extension failed")
    end
  end
end
local on_response = envoy_on_response
if on_response then
  envoy_on_response = function(handle)
    local ok, cause = pcall(on_response, handle)
    if not ok then
      handle:logErr(tostring(cause))
      local headers, names = handle:headers(), {}
      for name in pairs(headers) do table.insert(names, name) end
      for _, name in ipairs(names) do headers:remove(name) end
      headers:add(":status", "500")
      local body = handle:body()
      if body then body:setBytes("a required Lua extension failed") end
    end
  end
end
`
)

// callerScript reads the certificate, since a caller can write what it likes at the start of x-forwarded-client-cert.
// Only behind a mesh gateway, which replaces that header, is the caller found there.
const callerScript = `function envoy_on_request(handle)
  local info = handle:streamInfo()
  local id = info:downstreamSslConnection():uriSanPeerCertificate()[1] or ""
  if id:find("^spiffe://[^/]+/gateway/mesh/") then
    id = (handle:headers():get("x-forwarded-client-cert") or ""):match(';URI="?([^;,"]*)"?,By=[^,]*$') or ""
  end
  local domain, namespace, datacenter, service = id:match("^spiffe://([^/]+).*/ns/([^/]+)/dc/([^/]+)/svc/([^/]+)$")
  if domain then
    local metadata = info:dynamicMetadata()
    metadata:set("consul", "trust-domain", domain)
    metadata:set("consul", "partition", id:match("^spiffe://[^/]+/ap/([^/]+)") or "default")
    metadata:set("consul", "namespace", namespace)
    metadata:set("consul", "datacenter", datacenter)
    metadata:set("consul", "service", service)
  end
end
`

func (t translator) lua(e mesh.Extension) *luav3.Lua {
	script := e.Lua
	if e.Restricts {
		script = beforeRequiredScript + script + afterRequiredScript
	}
	if t.profile == mesh.ClassicEnvoy {
		return &luav3.Lua{InlineCode: script} //nolint:staticcheck // classic Envoy has no other field
	}
	return &luav3.Lua{DefaultSourceCode: inlineText(script)}
}

func (t translator) callerMetadata() *hcmv3.HttpFilter {
	return httpFilter("xds:caller-metadata", t.lua(mesh.Extension{Lua: callerScript}))
}
