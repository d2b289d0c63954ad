# Scrape /metrics under the job name xds. docs/runbook.md has an entry for each alert.
groups:
  - name: xds
    rules:
      - alert: XdsDown
        expr: up{job="xds"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "xds does not answer. Its proxies get no changes, and new ones do not start."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsdown
      - alert: XdsLostConsul
        expr: xds_consul_contact_age_seconds > 30
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "xds has no contact with Consul's leader, so no deny lands. Run xds doctor."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdslostconsul
      - alert: XdsRightsLost
        expr: xds_consul_rights_lost > 0
        labels: {severity: critical}
        annotations:
          summary: "The token of xds has lost rights, so changes that it cannot read do not land. Run xds status."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsrightslost
      - alert: XdsCertificateExpiring
        # Leaves live 72 h by default, and are renewed with at least a tenth of that left. Lower this for shorter ones.
        expr: (xds_leaf_soonest_expiry_timestamp_seconds > 0) - time() < 4 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A proxy's certificate expires within 4 hours and has not been renewed. See the log of xds."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdscertificateexpiring
      - alert: XdsDenyingCallers
        expr: xds_problems{code="unenforceable"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An access rule cannot be enforced, so its callers are denied. Run xds status."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsdenyingcallers
      - alert: XdsProblems
        expr: xds_problems{code!="unenforceable"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some configuration is not honoured. Run xds status."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsproblems
      - alert: XdsUpdatesRejected
        expr: increase(xds_rejections_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A proxy rejected an update. Run xds status."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsupdatesrejected
      - alert: XdsStreamsRefused
        expr: increase(xds_streams_refused_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A proxy keeps being refused. Run xds status."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsstreamsrefused
      - alert: XdsStreamsWaiting
        expr: xds_streams{state="waiting"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A proxy is waiting for its registration, token or certificate. Run xds status."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsstreamswaiting
      - alert: XdsConsulErrors
        expr: rate(xds_consul_requests_total{code=~"error|429|5.."}[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Requests to Consul keep failing. Run xds doctor."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsconsulerrors
      - alert: XdsChangesSlow
        expr: histogram_quantile(0.99, rate(xds_change_to_ack_seconds_bucket[5m])) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Changes take seconds to reach proxies. Add CPU or a replica."
          runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdschangesslow
