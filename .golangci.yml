version: "2"

linters:
  enable: [depguard, errorlint, exhaustive, lll, nolintlint, revive, sloglint, unconvert]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Tests hold configs and expected texts, which read best on one line.
      - path: _test\.go$|^e2e/harness/
        linters: [lll]
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    # The import table of docs/architecture.md. In lax mode an allowed package wins over a shorter denied prefix.
    depguard:
      rules:
        await:
          list-mode: lax
          files: ["${base-path}/internal/await/**", "!$test"]
          deny:
            - pkg: github.com/xds/xds
        acl:
          list-mode: lax
          files: ["${base-path}/internal/acl/**", "!$test"]
          deny:
            - pkg: github.com/xds/xds
        mesh:
          list-mode: lax
          files: ["${base-path}/internal/mesh/**", "!$test"]
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
            - pkg: github.com/envoyproxy
        state:
          list-mode: lax
          files: ["${base-path}/internal/state/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/state
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/mesh
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/envoyproxy
            # It talks to nobody.
            - pkg: net/http
        catalog:
          list-mode: lax
          files: ["${base-path}/catalog/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/acl
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/envoyproxy
        expose:
          list-mode: lax
          files: ["${base-path}/expose/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/mesh
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
            - pkg: github.com/envoyproxy
        resolve:
          list-mode: lax
          files: ["${base-path}/internal/resolve/**", "!$test"]
          allow:
            - github.com/xds/xds/expose
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/envoyproxy
        edit:
          list-mode: lax
          files: ["${base-path}/internal/edit/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/resolve
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/envoyproxy
            # It writes nothing.
            - pkg: net/http
        resource:
          list-mode: lax
          files: ["${base-path}/internal/resource/**", "!$test"]
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
        translate:
          list-mode: lax
          files: ["${base-path}/translate/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/resource
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
        nodes:
          list-mode: lax
          files: ["${base-path}/internal/nodes/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/resolve
            - github.com/xds/xds/internal/resource
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
        snapshot:
          list-mode: lax
          files: ["${base-path}/snapshot/**", "!$test"]
          allow:
            - github.com/xds/xds/catalog
            - github.com/xds/xds/translate
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/nodes
            - github.com/xds/xds/internal/resolve
            - github.com/xds/xds/internal/resource
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
        identity:
          list-mode: lax
          files: ["${base-path}/internal/identity/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/acl
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/mesh
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/envoyproxy
        ads:
          list-mode: lax
          files: ["${base-path}/internal/ads/**", "!$test"]
          allow:
            - github.com/xds/xds/snapshot
            - github.com/xds/xds/translate
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/identity
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/nodes
            - github.com/xds/xds/internal/resource
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
        certs:
          list-mode: lax
          files: ["${base-path}/internal/certs/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/mesh
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
        netns:
          list-mode: lax
          files: ["${base-path}/internal/netns/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/mesh
          deny:
            - pkg: github.com/xds/xds
        diagnose:
          list-mode: lax
          files: ["${base-path}/internal/diagnose/**", "!$test"]
          deny:
            - pkg: github.com/xds/xds/translate
            - pkg: github.com/envoyproxy
        fleet:
          list-mode: lax
          files: ["${base-path}/internal/fleet/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/mesh
            - github.com/xds/xds/internal/state
          deny:
            - pkg: github.com/xds/xds
        admin:
          list-mode: lax
          files: ["${base-path}/internal/admin/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/diagnose
            - github.com/xds/xds/internal/fleet
            - github.com/xds/xds/internal/identity
          deny:
            - pkg: github.com/xds/xds
        load:
          list-mode: lax
          files: ["${base-path}/internal/load/**", "!$test"]
          deny:
            - pkg: github.com/xds/xds
            - pkg: github.com/hashicorp/consul
        loadtest:
          list-mode: lax
          files: ["${base-path}/internal/loadtest/**", "!$test"]
          allow:
            - github.com/xds/xds/internal/await
            - github.com/xds/xds/internal/load
          deny:
            - pkg: github.com/xds/xds
        selftest:
          list-mode: lax
          files: ["${base-path}/internal/selftest/**", "!$test"]
          allow:
            - github.com/xds/xds/translate
            - github.com/xds/xds/internal/acl
            - github.com/xds/xds/internal/diagnose
            - github.com/xds/xds/internal/mesh
          deny:
            - pkg: github.com/xds/xds
        e2e:
          list-mode: lax
          files: ["${base-path}/e2e/**", "!${base-path}/e2e/bench/**", "!${base-path}/e2e/edits/**"]
          allow:
            - github.com/xds/xds/e2e/harness
            - github.com/xds/xds/e2e/manual
            - github.com/xds/xds/e2e/oracle
            - github.com/xds/xds/internal/load
          deny:
            - pkg: github.com/xds/xds

formatters:
  enable: [gofumpt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
