# promtool test rules alerts_test.yml. Each series is well for half an hour, and then is not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="xds"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: XdsDown, eval_time: 30m}
      - alertname: XdsDown
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, job: "xds"}
            exp_annotations:
              summary: "xds does not answer. Its proxies get no changes, and new ones do not start."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsdown
  - interval: 1m
    input_series:
      - {series: 'xds_consul_contact_age_seconds', values: 11x30 60+60x30}
    alert_rule_test:
      - {alertname: XdsLostConsul, eval_time: 30m}
      - alertname: XdsLostConsul
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "xds has no contact with Consul's leader, so no deny lands. Run xds doctor."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdslostconsul
  - interval: 1m
    input_series:
      - {series: 'xds_consul_rights_lost', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: XdsRightsLost, eval_time: 30m}
      - alertname: XdsRightsLost
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "The token of xds has lost rights, so changes that it cannot read do not land. Run xds status."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsrightslost
  - interval: 1m
    input_series:
      - {series: 'xds_leaf_soonest_expiry_timestamp_seconds', values: 0x15 200000x15 9000x30}
    alert_rule_test:
      - {alertname: XdsCertificateExpiring, eval_time: 30m}
      - alertname: XdsCertificateExpiring
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "A proxy's certificate expires within 4 hours and has not been renewed. See the log of xds."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdscertificateexpiring
  - interval: 1m
    input_series:
      - {series: 'xds_problems{code="unenforceable"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: XdsDenyingCallers, eval_time: 30m}
      - alertname: XdsDenyingCallers
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: critical, code: "unenforceable"}
            exp_annotations:
              summary: "An access rule cannot be enforced, so its callers are denied. Run xds status."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsdenyingcallers
  - interval: 1m
    input_series:
      - {series: 'xds_problems{code="conflict"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: XdsProblems, eval_time: 30m}
      - alertname: XdsProblems
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, code: "conflict"}
            exp_annotations:
              summary: "Some configuration is not honoured. Run xds status."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsproblems
  - interval: 1m
    input_series:
      - {series: 'xds_rejections_total', values: 0x30 1+1x30}
    alert_rule_test:
      - {alertname: XdsUpdatesRejected, eval_time: 30m}
      - alertname: XdsUpdatesRejected
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A proxy rejected an update. Run xds status."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsupdatesrejected
  - interval: 1m
    input_series:
      - {series: 'xds_streams_refused_total', values: 0x26 1x4 2+1x30}
    alert_rule_test:
      - {alertname: XdsStreamsRefused, eval_time: 30m}
      - alertname: XdsStreamsRefused
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A proxy keeps being refused. Run xds status."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsstreamsrefused
  - interval: 1m
    input_series:
      - {series: 'xds_streams{state="waiting"}', values: 0x27 1x32}
    alert_rule_test:
      - {alertname: XdsStreamsWaiting, eval_time: 30m}
      - alertname: XdsStreamsWaiting
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, state: "waiting"}
            exp_annotations:
              summary: "A proxy is waiting for its registration, token or certificate. Run xds status."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsstreamswaiting
  - interval: 1m
    input_series:
      - {series: 'xds_consul_requests_total{code="429"}', values: 0x30 60+60x30}
      - {series: 'xds_consul_requests_total{code="200"}', values: 0+600x60}
    alert_rule_test:
      - {alertname: XdsConsulErrors, eval_time: 30m}
      - alertname: XdsConsulErrors
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, code: "429"}
            exp_annotations:
              summary: "Requests to Consul keep failing. Run xds doctor."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdsconsulerrors
  - interval: 1m
    input_series:
      - {series: 'xds_change_to_ack_seconds_bucket{le="2.5"}', values: 0+10x30 300x30}
      - {series: 'xds_change_to_ack_seconds_bucket{le="15"}', values: 0+10x60}
      - {series: 'xds_change_to_ack_seconds_bucket{le="+Inf"}', values: 0+10x60}
    alert_rule_test:
      - {alertname: XdsChangesSlow, eval_time: 30m}
      - alertname: XdsChangesSlow
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Changes take seconds to reach proxies. Add CPU or a replica."
              runbook_url: https://github.com/xds/xds/blob/main/docs/runbook.md#xdschangesslow
