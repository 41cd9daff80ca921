image:
  repository: hostgate
  # Empty means the chart's appVersion.
  tag: ""
# For example [{name: pull-secret}].
imagePullSecrets: []

featureGates:
  # Hosts join by bootstrap token. Adds the RBAC for CSRs and tokens.
  SecureAccess: false
  # Hosts become the Nodes of Cluster API Machines. Needs SecureAccess, and Cluster API 1.11 or later.
  Provider: false
  # Works with the hosts of cluster-api-provider-bringyourownhost.
  BYOH: false

# Gate only Namespaces labelled hostgate.dev/enabled=true.
optIn: false

certManager:
  # cert-manager issues the serving certificate and keeps the caBundle, in place of hostgate.
  enabled: false

serviceMonitor:
  # The Prometheus Operator scrapes each replica. Its CRD must be installed.
  enabled: false
  # Those that your Prometheus selects ServiceMonitors by, for example {release: prometheus}.
  labels: {}

# More flags for `hostgate serve`, for example [--host-timeout=5m].
extraArgs: []

# No Cluster can be created while every replica is down.
replicas: 2
resources:
  requests:
    cpu: 50m
    memory: 64Mi
  limits:
    memory: 256Mi
nodeSelector: {}
# As Cluster API's own Pods: a management cluster may have only control-plane nodes.
tolerations:
  - {key: node-role.kubernetes.io/master, effect: NoSchedule}
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
priorityClassName: ""
