# Run with `promtool test rules`. The clock starts at zero, so a timestamp is also the time left.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one replica is enough, none is an outage
    interval: 1m
    input_series:
      - series: hostgate_leader{instance="a"}
        values: 1 stale
      - series: hostgate_leader{instance="b"}
        values: 0x20 stale
    alert_rule_test:
      - {alertname: HostgateDown, eval_time: 20m, exp_alerts: []}
      - {alertname: HostgateDown, eval_time: 24m, exp_alerts: []}
      - alertname: HostgateDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No hostgate replica is being scraped
              description: While hostgate is down, no gated Cluster can be created and no host can report.

  - name: a failover is silent, a lasting vacancy is not
    interval: 1m
    input_series:
      - series: hostgate_leader{instance="a"}
        values: 1x4 0x40
      - series: hostgate_leader{instance="b"}
        values: 0x6 1x12 0x25
    alert_rule_test:
      - {alertname: HostgateNoLeader, eval_time: 6m, exp_alerts: []}
      - {alertname: HostgateNoLeader, eval_time: 15m, exp_alerts: []}
      - alertname: HostgateNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No hostgate replica holds the Lease
              description: No host joins and no Cluster is released. Look for Lease errors in the logs.

  - name: only the replica with an overdue certificate warns
    interval: 1m
    input_series:
      - series: hostgate_tls_certificate_expiry_timestamp_seconds{instance="a"}
        values: 2593200x60 # 30 days and 20 minutes
      - series: hostgate_tls_certificate_expiry_timestamp_seconds{instance="b"}
        values: 5184000x60 # 60 days
      - series: hostgate_tls_certificate_expiry_timestamp_seconds{instance="starting"}
        values: 0x60
    alert_rule_test:
      - {alertname: HostgateServingCertificateNotRenewed, eval_time: 30m, exp_alerts: []}
      - alertname: HostgateServingCertificateNotRenewed
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The serving certificate of a has under 30 days left
              description: Its renewal is overdue. Run `hostgate doctor`.

  - name: the last week of a serving certificate is critical
    interval: 1m
    input_series:
      - series: hostgate_tls_certificate_expiry_timestamp_seconds{instance="a"}
        values: 606000x60 # 7 days and 20 minutes
      - series: hostgate_tls_certificate_expiry_timestamp_seconds{instance="starting"}
        values: 0x60
    alert_rule_test:
      - {alertname: HostgateServingCertificateExpiring, eval_time: 30m, exp_alerts: []}
      - alertname: HostgateServingCertificateExpiring
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The serving certificate of a has under 7 days left
              description: Every webhook call fails once it ends. Run `hostgate doctor`.

  - name: only the slow webhook warns
    interval: 1m
    input_series:
      - series: hostgate_admission_review_duration_seconds_bucket{webhook="mutate-cluster", le="0.05"}
        values: 0+90x30
      - series: hostgate_admission_review_duration_seconds_bucket{webhook="mutate-cluster", le="0.5"}
        values: 0+100x30
      - series: hostgate_admission_review_duration_seconds_bucket{webhook="mutate-cluster", le="+Inf"}
        values: 0+100x30
      - series: hostgate_admission_review_duration_seconds_bucket{webhook="mutate-host", le="0.05"}
        values: 0+100x30
      - series: hostgate_admission_review_duration_seconds_bucket{webhook="mutate-host", le="0.5"}
        values: 0+100x30
      - series: hostgate_admission_review_duration_seconds_bucket{webhook="mutate-host", le="+Inf"}
        values: 0+100x30
    alert_rule_test:
      - {alertname: HostgateSlowReviews, eval_time: 10m, exp_alerts: []}
      - alertname: HostgateSlowReviews
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: mutate-cluster}
            exp_annotations:
              summary: Over 1% of reviews by mutate-cluster take more than 100 ms
              description: A review does no I/O, so look for CPU throttling or a starved node.

  - name: refusals and a single malformed review are silent
    interval: 1m
    input_series:
      - series: hostgate_admission_reviews_total{webhook="mutate-cluster", outcome="malformed"}
        values: 0+1x30
      - series: hostgate_admission_reviews_total{webhook="mutate-host", outcome="malformed"}
        values: 0x15 1x15
      - series: hostgate_admission_reviews_total{webhook="validate-cluster", outcome="refused"}
        values: 0+9x30
    alert_rule_test:
      - {alertname: HostgateMalformedReviews, eval_time: 10m, exp_alerts: []}
      - alertname: HostgateMalformedReviews
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, webhook: mutate-cluster}
            exp_annotations:
              summary: mutate-cluster keeps getting reviews that it cannot read
              description: Each is refused. Either the caller is not the API server, or real requests are failing.

  - name: errors that go on warn, a single one does not
    interval: 1m
    input_series:
      - series: hostgate_reconcile_errors_total{controller="gate"}
        values: 0x1 1x4 2x4 3x4 4x4 5x4 6x4
      - series: hostgate_reconcile_errors_total{controller="approver"}
        values: 0 1x30
    alert_rule_test:
      - {alertname: HostgateReconcileErrors, eval_time: 15m, exp_alerts: []}
      - alertname: HostgateReconcileErrors
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, controller: gate}
            exp_annotations:
              summary: The gate controller keeps failing
              description: The leader's log has the cause.

  - name: a run of denials warns, approvals and a stray denial do not
    interval: 1m
    input_series:
      - series: hostgate_csr_verdicts_total{verdict="denied", reason="TokenInvalid"}
        values: 0x15 1+1x15
      - series: hostgate_csr_verdicts_total{verdict="denied", reason="NameTaken"}
        values: 0x20 1x10
      - series: hostgate_csr_verdicts_total{verdict="approved", reason="Joined"}
        values: 0+9x30
    alert_rule_test:
      - {alertname: HostgateRequestsDenied, eval_time: 17m, exp_alerts: []}
      - alertname: HostgateRequestsDenied
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, reason: TokenInvalid}
            exp_annotations:
              summary: Certificate requests keep being denied as TokenInvalid
              description: A host is misconfigured or a credential is misused. The audit lines name the requester.

  - name: a follower's zero does not hide a long wait
    interval: 1m
    input_series:
      - series: hostgate_cluster_oldest_wait_seconds{instance="a"}
        values: 603600+60x60 # 20 minutes short of 7 days
      - series: hostgate_cluster_oldest_wait_seconds{instance="b"}
        values: 0x60
    alert_rule_test:
      - {alertname: HostgateClusterWaitingLong, eval_time: 30m, exp_alerts: []}
      - alertname: HostgateClusterWaitingLong
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: A Cluster has waited over 7 days for its hosts
              description: Find it with `hostgate status -A`.

  - name: an empty pool and a few absent hosts are silent, most of them are not
    interval: 1m
    input_series:
      - series: hostgate_hosts{instance="a"}
        values: 0x39 10x80
      - series: hostgate_hosts_ready{instance="a"}
        values: 0x39 8x39 4x40
      - series: hostgate_hosts{instance="b"}
        values: 0x120
      - series: hostgate_hosts_ready{instance="b"}
        values: 0x120
    alert_rule_test:
      - {alertname: HostgateHostsNotReady, eval_time: 35m, exp_alerts: []}
      - {alertname: HostgateHostsNotReady, eval_time: 75m, exp_alerts: []}
      - alertname: HostgateHostsNotReady
        eval_time: 115m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Fewer than half of the Hosts are ready
              description: Find them with `hostgate host list -A`.

  - name: zero is not an expired host certificate
    interval: 1m
    input_series:
      - series: hostgate_host_certificate_expiry_timestamp_seconds{instance="a"}
        values: 0x69 1728000x70 # no ready Host, then 20 days
      - series: hostgate_host_certificate_expiry_timestamp_seconds{instance="b"}
        values: 0x140
    alert_rule_test:
      - {alertname: HostgateHostCertificateExpiring, eval_time: 65m, exp_alerts: []}
      - {alertname: HostgateHostCertificateExpiring, eval_time: 100m, exp_alerts: []}
      - alertname: HostgateHostCertificateExpiring
        eval_time: 135m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A ready Host's certificate has under 21 days left
              description: Its agent reports but does not renew. Once the certificate ends, it needs a token again.

  - name: ten minutes of HostsMissing are silent, and a lasting one is not
    interval: 1m
    input_series:
      - series: hostgate_clusters_by_health{instance="a", health="HostsMissing"}
        values: 1x9 0x9 2x70 0x10
      - series: hostgate_clusters_by_health{instance="a", health="Healthy"}
        values: 7x101
    alert_rule_test:
      - {alertname: HostgateSiteDark, eval_time: 9m, exp_alerts: []}
      - {alertname: HostgateSiteDark, eval_time: 30m, exp_alerts: []}
      - alertname: HostgateSiteDark
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "2 released Cluster(s) lack hosts that they need, or cannot be reached"
              description: "Find them with `hostgate status -A --unhealthy`."
      - {alertname: HostgateSiteDark, eval_time: 95m, exp_alerts: []}

  - name: ten minutes of PlanFailed are silent, and a lasting one is not
    interval: 1m
    input_series:
      - series: hostgate_clusters_by_health{instance="a", health="PlanFailed"}
        values: 1x9 0x9 2x70 0x10
      - series: hostgate_clusters_by_health{instance="a", health="PlanPending"}
        values: 7x101
    alert_rule_test:
      - {alertname: HostgatePlanFailed, eval_time: 9m, exp_alerts: []}
      - {alertname: HostgatePlanFailed, eval_time: 30m, exp_alerts: []}
      - alertname: HostgatePlanFailed
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "A provisioner keeps failing in 2 Cluster(s)"
              description: "`hostgate status -A --unhealthy` has the error."
      - {alertname: HostgatePlanFailed, eval_time: 95m, exp_alerts: []}

  - name: ten minutes without a Node are silent, and a lasting lack is not
    interval: 1m
    input_series:
      - series: hostgate_clusters_by_health{instance="a", health="NodeMissing"}
        values: 1x9 0x9 2x70 0x10
    alert_rule_test:
      - {alertname: HostgateSiteBroken, eval_time: 9m, exp_alerts: []}
      - alertname: HostgateSiteBroken
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 Cluster(s) have their hosts, and lack a Node or cannot start
              description: "`hostgate status -A --unhealthy` has the cause."

  - name: ten minutes of BootstrapFailed are silent, and a lasting one is not
    interval: 1m
    input_series:
      - series: hostgate_machines_by_reason{instance="a", reason="BootstrapFailed"}
        values: 1x9 0x9 2x70 0x10
      - series: hostgate_machines_by_reason{instance="a", reason="Bootstrapping"}
        values: 7x101
    alert_rule_test:
      - {alertname: HostgateBootstrapFailed, eval_time: 9m, exp_alerts: []}
      - {alertname: HostgateBootstrapFailed, eval_time: 30m, exp_alerts: []}
      - alertname: HostgateBootstrapFailed
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The bootstrap of 2 Machine(s) has failed"
              description: "`hostgate status NAME` has the cause, and says when it is tried again."
      - {alertname: HostgateBootstrapFailed, eval_time: 95m, exp_alerts: []}

  - name: ten minutes of Dirty are silent, and a lasting one is not
    interval: 1m
    input_series:
      - series: hostgate_hosts_by_state{instance="a", state="Dirty"}
        values: 1x9 0x9 2x70 0x10
      - series: hostgate_hosts_by_state{instance="a", state="Ready"}
        values: 7x101
    alert_rule_test:
      - {alertname: HostgateHostDirty, eval_time: 9m, exp_alerts: []}
      - {alertname: HostgateHostDirty, eval_time: 30m, exp_alerts: []}
      - alertname: HostgateHostDirty
        eval_time: 85m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "2 Host(s) may still run a cluster that they have left"
              description: "`hostgate host list -A` says why, and what to do."
      - {alertname: HostgateHostDirty, eval_time: 95m, exp_alerts: []}

  - name: a rollout is silent, and links that keep breaking are not
    interval: 1m
    input_series:
      - series: hostgate_gateway_links{instance="a"}
        values: 1000x120
      - series: hostgate_gateway_links_opened_total{instance="a"}
        values: 1000x9 3000x49 3000+50x60
    alert_rule_test:
      - {alertname: HostgateLinksUnstable, eval_time: 15m, exp_alerts: []}
      - {alertname: HostgateLinksUnstable, eval_time: 45m, exp_alerts: []}
      - alertname: HostgateLinksUnstable
        eval_time: 110m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Many links to the gateway keep being lost and opened again
              description: Look for a load balancer or a NAT that ends connections, and for replicas that restart.

  - name: links that move to another replica are not lost
    interval: 1m
    input_series:
      - series: hostgate_gateway_links{instance="a"}
        values: 500x64 stale
      - series: hostgate_gateway_links{instance="b"}
        values: 500x66 1000x23 100x20
    alert_rule_test:
      - {alertname: HostgateLinksLost, eval_time: 66m, exp_alerts: []}
      - {alertname: HostgateLinksLost, eval_time: 85m, exp_alerts: []}
      - alertname: HostgateLinksLost
        eval_time: 105m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The gateway has under half of the links that it had an hour ago
              description: Run `hostgate doctor`, which dials the gateway's address.

  - name: a few strangers are silent, and a flood is not
    interval: 1m
    input_series:
      - series: hostgate_gateway_refusals_total{instance="a", reason="Handshake"}
        values: 0+10x60
      - series: hostgate_gateway_refusals_total{instance="a", reason="UnknownCaller"}
        values: 0x29 0+600x30
    alert_rule_test:
      - {alertname: HostgateGatewayRefusals, eval_time: 29m, exp_alerts: []}
      - alertname: HostgateGatewayRefusals
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, reason: UnknownCaller}
            exp_annotations:
              summary: The gateway keeps refusing callers as UnknownCaller
              description: Either it is being flooded, or many boxes have a credential that it does not accept.

  - name: two replicas are nearly full when one could hardly take all links
    interval: 1m
    input_series:
      - series: hostgate_gateway_max_links{instance="a"}
        values: 12000x60
      - series: hostgate_gateway_max_links{instance="b"}
        values: 12000x60
      - series: hostgate_gateway_links{instance="a"}
        values: 4000x29 5000x30
      - series: hostgate_gateway_links{instance="b"}
        values: 5000x60
    alert_rule_test:
      - {alertname: HostgateGatewayNearlyFull, eval_time: 29m, exp_alerts: []}
      - alertname: HostgateGatewayNearlyFull
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The gateway has little room for more links, or for the loss of a replica
              description: Add a replica, or raise --gateway-max-links and the memory limit.

  - name: a single replica is measured against its own limit
    interval: 1m
    input_series:
      - series: hostgate_gateway_max_links{instance="a"}
        values: 12000x60
      - series: hostgate_gateway_links{instance="a"}
        values: 9000x29 10000x30
    alert_rule_test:
      - {alertname: HostgateGatewayNearlyFull, eval_time: 29m, exp_alerts: []}
      - alertname: HostgateGatewayNearlyFull
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The gateway has little room for more links, or for the loss of a replica
              description: Add a replica, or raise --gateway-max-links and the memory limit.

  - name: a stuck upgrade and ending certificates alert, and an upgrade under way does not
    interval: 1m
    input_series:
      - series: hostgate_clusters_by_health{health="Upgrading"}
        values: 5x90
      - series: hostgate_clusters_by_health{health="UpgradeRolledBack"}
        values: 0x29 1x60
      - series: hostgate_machines_with_ending_certificates
        values: 0x29 2x60
    alert_rule_test:
      - {alertname: HostgateUpgradeStuck, eval_time: 29m, exp_alerts: []}
      - {alertname: HostgateSiteCertificatesEnding, eval_time: 50m, exp_alerts: []}
      - alertname: HostgateUpgradeStuck
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: 1 Cluster(s) cannot go on with an upgrade, or have gone back
              description: "`hostgate status -A --unhealthy` has the cause."
      - alertname: HostgateSiteCertificatesEnding
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 2 control-plane box(es) have not renewed their certificates in time
              description: "`hostgate status CLUSTER` says when they end, and why."
