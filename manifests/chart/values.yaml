image:
  repository: hostgate
  # Empty means the chart's appVersion.
  tag: ""
# For example [{name: pull-secret}].
imagePullSecrets: []

featureGates:
  # Hosts join by bootstrap token. Adds the RBAC for CSRs and tokens.
  SecureAccess: false
  # Hosts join and report through hostgate's own port. Needs SecureAccess, gateway.url and the namespace hostgate-system.
  Gateway: false
  # Hosts may be clients of the API server. To switch this off, switch Gateway on.
  DirectAccess: true
  # Hosts become the Nodes of Cluster API Machines. Needs SecureAccess, and Cluster API 1.11 or later.
  Provider: false
  # A new Kubernetes version can upgrade each box where it stands. Needs Provider, and Cluster API's feature gates
  # RuntimeSDK and InPlaceUpdates.
  InPlaceUpgrades: false
  # Works with the hosts of cluster-api-provider-bringyourownhost.
  BYOH: false

gateway:
  # The address that boxes dial: https://HOST[:PORT]. The Service gets its port.
  url: ""
  service:
    type: LoadBalancer
    # For your load balancer, which must pass TCP through.
    annotations: {}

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
    # Empty means 256Mi, or 1Gi with the gateway.
    memory: ""
nodeSelector: {}
# As Cluster API's own Pods: a management cluster may have only control-plane nodes.
tolerations:
  - {key: node-role.kubernetes.io/master, effect: NoSchedule}
  - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
priorityClassName: ""
