# A Prometheus rule file. For the Prometheus Operator, use it as the `spec` of a PrometheusRule.
# Scrape each replica, not the Service's address. The rules assume one installation per Prometheus.
groups:
  - name: hostgate
    rules:
      - alert: HostgateDown
        expr: absent(hostgate_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No hostgate replica is being scraped
          description: While hostgate is down, no gated Cluster can be created and no host can report.

      - alert: HostgateNoLeader
        expr: max(hostgate_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No hostgate replica holds the Lease
          description: No host joins and no Cluster is released. Look for Lease errors in the logs.

      - alert: HostgateServingCertificateNotRenewed
        # It is replaced with 60 days left. Zero means that none is loaded yet.
        expr: (hostgate_tls_certificate_expiry_timestamp_seconds > 0) - time() < 30 * 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The serving certificate of {{ $labels.instance }} has under 30 days left
          description: Its renewal is overdue. Run `hostgate doctor`.

      - alert: HostgateServingCertificateExpiring
        expr: (hostgate_tls_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The serving certificate of {{ $labels.instance }} has under 7 days left
          description: Every webhook call fails once it ends. Run `hostgate doctor`.

      - alert: HostgateSlowReviews
        expr: >-
          histogram_quantile(0.99,
          sum by (webhook, le) (rate(hostgate_admission_review_duration_seconds_bucket[5m]))) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of reviews by {{ $labels.webhook }} take more than 100 ms
          description: A review does no I/O, so look for CPU throttling or a starved node.

      - alert: HostgateMalformedReviews
        expr: sum by (webhook) (rate(hostgate_admission_reviews_total{outcome="malformed"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.webhook }} keeps getting reviews that it cannot read"
          description: Each is refused. Either the caller is not the API server, or real requests are failing.

      - alert: HostgateReconcileErrors
        # The window spans the pauses of a retry that backs off; `for` outlasts it, so one error is silent.
        expr: sum by (controller) (rate(hostgate_reconcile_errors_total[10m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.controller }} controller keeps failing
          description: The leader's log has the cause.

      - alert: HostgateRequestsDenied
        expr: sum by (reason) (increase(hostgate_csr_verdicts_total{verdict="denied"}[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: Certificate requests keep being denied as {{ $labels.reason }}
          description: A host is misconfigured or a credential is misused. The audit lines name the requester.

      - alert: HostgateClusterWaitingLong
        # Waiting for hardware is normal, so this is only a reminder.
        expr: max(hostgate_cluster_oldest_wait_seconds) > 7 * 86400
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A Cluster has waited over 7 days for its hosts
          description: Find it with `hostgate status -A`.

      - alert: HostgateHostsNotReady
        # A share, because Hosts made in advance are not ready either.
        expr: max(hostgate_hosts_ready) / max(hostgate_hosts) < 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Fewer than half of the Hosts are ready
          description: Find them with `hostgate host list -A`.

      - alert: HostgateHostCertificateExpiring
        # Agents renew at half of the lifetime, so lower this for lifetimes under 60 days.
        expr: min(hostgate_host_certificate_expiry_timestamp_seconds > 0) - time() < 21 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A ready Host's certificate has under 21 days left
          description: Its agent reports but does not renew. Once the certificate ends, it needs a token again.

      - alert: HostgateSiteDark
        # A site has lost hosts that it needs, after --host-timeout has passed already.
        expr: sum(max by (health) (hostgate_clusters_by_health{health=~"HostsMissing|SiteUnreachable"})) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} released Cluster(s) lack hosts that they need, or cannot be reached"
          description: "Find them with `hostgate status -A --unhealthy`."

      - alert: HostgatePlanFailed
        # Agents retry, and a member fails until its cluster is up, so this gives them time.
        expr: max(hostgate_clusters_by_health{health="PlanFailed"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "A provisioner keeps failing in {{ $value }} Cluster(s)"
          description: "`hostgate status -A --unhealthy` has the error."

      - alert: HostgateSiteBroken
        expr: sum(max by (health) (hostgate_clusters_by_health{health=~"NodeMissing|NoEndpoint|NoAddress|NoProvisioner|NoInitialHost"})) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Cluster(s) have their hosts, and lack a Node or cannot start"
          description: "`hostgate status -A --unhealthy` has the cause."

      - alert: HostgateUpgradeStuck
        # A site that loses its power in an upgrade shows here too, so this gives it time.
        expr: sum(max by (health) (hostgate_clusters_by_health{health=~"UpgradeStuck|UpgradeRolledBack"})) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} Cluster(s) cannot go on with an upgrade, or have gone back"
          description: "`hostgate status -A --unhealthy` has the cause."

      - alert: HostgateSiteCertificatesEnding
        expr: max(hostgate_machines_with_ending_certificates) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} control-plane box(es) have not renewed their certificates in time"
          description: "`hostgate status CLUSTER` says when they end, and why."

      - alert: HostgateBootstrapFailed
        # It fires once the pause between two retries has grown this long.
        expr: max(hostgate_machines_by_reason{reason="BootstrapFailed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The bootstrap of {{ $value }} Machine(s) has failed"
          description: "`hostgate status NAME` has the cause, and says when it is tried again."

      - alert: HostgateHostDirty
        # Every cleaning makes a Host dirty for a moment.
        expr: max(hostgate_hosts_by_state{state="Dirty"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} Host(s) may still run a cluster that they have left"
          description: "`hostgate host list -A` says why, and what to do."

      - alert: HostgateLinksUnstable
        # A rollout opens each link once or twice, and `for` outlasts that.
        expr: sum(increase(hostgate_gateway_links_opened_total[10m])) > 10 + 0.25 * sum(hostgate_gateway_links)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Many links to the gateway keep being lost and opened again
          description: Look for a load balancer or a NAT that ends connections, and for replicas that restart.

      - alert: HostgateLinksLost
        expr: sum(hostgate_gateway_links) < 0.5 * (sum(hostgate_gateway_links offset 1h) >= 10)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The gateway has under half of the links that it had an hour ago
          description: Run `hostgate doctor`, which dials the gateway's address.

      - alert: HostgateGatewayRefusals
        # Any port on the internet gets some strangers.
        expr: sum by (reason) (rate(hostgate_gateway_refusals_total[5m])) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gateway keeps refusing callers as {{ $labels.reason }}
          description: Either it is being flooded, or many boxes have a credential that it does not accept.

      - alert: HostgateGatewayNearlyFull
        # The links must still fit when the largest replica is gone. A single replica has only itself.
        expr: >-
          sum(hostgate_gateway_links) >
          0.8 * ((sum(hostgate_gateway_max_links) - max(hostgate_gateway_max_links) > 0) or (max(hostgate_gateway_max_links) > 0))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gateway has little room for more links, or for the loss of a replica
          description: Add a replica, or raise --gateway-max-links and the memory limit.
