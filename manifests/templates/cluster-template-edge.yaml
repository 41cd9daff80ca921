# A kubeadm cluster on boxes behind NAT, with no open port, no fixed address and no load balancer. It needs Cluster API
# 1.14 with RuntimeSDK and InPlaceUpdates, and hostgate with Provider, Gateway and InPlaceUpgrades.
#
#   clusterctl generate cluster store-17 --flavor edge --kubernetes-version v1.33.4 | kubectl apply -f -
#
# NETWORK_PLUGIN_CONFIGMAP     A ConfigMap in the Cluster's namespace with your network plugin's manifest (network-plugin).
# NODE_CIDR                    The boxes' lasting addresses. No site may use it for anything else (10.254.0.0/16).
# CONTROL_PLANE_MAX_SURGE      For a change of more than the version: 1 needs a spare Host, and 0 three control-plane Nodes (1).
# KUBERNETES_RELEASE_URL       Where hosts get kubeadm, kubelet and kubectl: Kubernetes' releases, or a mirror.
# MAX_UNHEALTHY_MACHINES       With more silent Machines than this, none is replaced (1).
# NODE_SILENCE_TIMEOUT_SECONDS How long a Node may be silent before a spare Host takes its place (900).
# NODE_STARTUP_TIMEOUT_SECONDS The same, for a Machine that has a Host and no Node (1800).
# POD_CIDR, SERVICE_CIDR       The cluster's networks.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata:
  name: "${CLUSTER_NAME}"
  labels:
    cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
  annotations:
    hostgate.dev/min-hosts: "${CONTROL_PLANE_MACHINE_COUNT}"
spec:
  clusterNetwork:
    pods:
      cidrBlocks: ["${POD_CIDR:=10.244.0.0/16}"]
    services:
      cidrBlocks: ["${SERVICE_CIDR:=10.96.0.0/12}"]
  infrastructureRef:
    apiGroup: infrastructure.cluster.x-k8s.io
    kind: HostgateCluster
    name: "${CLUSTER_NAME}"
  controlPlaneRef:
    apiGroup: controlplane.cluster.x-k8s.io
    kind: KubeadmControlPlane
    name: "${CLUSTER_NAME}-control-plane"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: HostgateCluster
metadata:
  name: "${CLUSTER_NAME}"
spec:
  tunnel: true
  upgrade: InPlace
  nodeCIDR: "${NODE_CIDR:=10.254.0.0/16}"
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: HostgateMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  template:
    # A hostSelector here chooses among the Cluster's Hosts by label, and lets unbound Hosts be taken too.
    spec: {}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: KubeadmControlPlane
metadata:
  name: "${CLUSTER_NAME}-control-plane"
spec:
  replicas: ${CONTROL_PLANE_MACHINE_COUNT}
  version: "${KUBERNETES_VERSION}"
  rollout:
    strategy:
      type: RollingUpdate
      rollingUpdate:
        maxSurge: ${CONTROL_PLANE_MAX_SURGE:=1}
  machineTemplate:
    spec:
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HostgateMachineTemplate
        name: "${CLUSTER_NAME}-control-plane"
  kubeadmConfigSpec:
    initConfiguration:
      localAPIEndpoint:
        advertiseAddress: "{{ ds.meta_data.local_ipv4 }}"
      nodeRegistration:
        # Workloads run on the control plane too.
        taints: []
        name: "{{ ds.meta_data.local_hostname }}"
        kubeletExtraArgs:
          - name: provider-id
            value: "{{ ds.meta_data.provider_id }}"
          - name: node-ip
            value: "{{ ds.meta_data.local_ipv4 }}"
    joinConfiguration:
      controlPlane:
        localAPIEndpoint:
          advertiseAddress: "{{ ds.meta_data.local_ipv4 }}"
      nodeRegistration:
        taints: []
        name: "{{ ds.meta_data.local_hostname }}"
        kubeletExtraArgs:
          - name: provider-id
            value: "{{ ds.meta_data.provider_id }}"
          - name: node-ip
            value: "{{ ds.meta_data.local_ipv4 }}"
    preKubeadmCommands:
      # Without the exit, the commands after a failed one would still run.
      - hostgate node prepare --kubernetes-version {{ ds.meta_data.kubernetes_version }}
        --release-url '${KUBERNETES_RELEASE_URL:=https://dl.k8s.io/release}' || exit 1
---
apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1
kind: HostgateMachineTemplate
metadata:
  name: "${CLUSTER_NAME}-workers"
spec:
  template:
    spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata:
  name: "${CLUSTER_NAME}-workers"
spec:
  clusterName: "${CLUSTER_NAME}"
  replicas: ${WORKER_MACHINE_COUNT}
  selector:
    matchLabels:
      cluster.x-k8s.io/deployment-name: "${CLUSTER_NAME}-workers"
  # One Machine at a time is upgraded in place, or else replaced on its own Host, so no spare is needed.
  rollout:
    strategy:
      type: RollingUpdate
      rollingUpdate:
        maxSurge: 0
        maxUnavailable: 1
  template:
    metadata:
      labels:
        cluster.x-k8s.io/deployment-name: "${CLUSTER_NAME}-workers"
    spec:
      clusterName: "${CLUSTER_NAME}"
      version: "${KUBERNETES_VERSION}"
      infrastructureRef:
        apiGroup: infrastructure.cluster.x-k8s.io
        kind: HostgateMachineTemplate
        name: "${CLUSTER_NAME}-workers"
      bootstrap:
        configRef:
          apiGroup: bootstrap.cluster.x-k8s.io
          kind: KubeadmConfigTemplate
          name: "${CLUSTER_NAME}-workers"
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: KubeadmConfigTemplate
metadata:
  name: "${CLUSTER_NAME}-workers"
spec:
  template:
    spec:
      joinConfiguration:
        nodeRegistration:
          name: "{{ ds.meta_data.local_hostname }}"
          kubeletExtraArgs:
            - name: provider-id
              value: "{{ ds.meta_data.provider_id }}"
            - name: node-ip
              value: "{{ ds.meta_data.local_ipv4 }}"
      preKubeadmCommands:
        # Without the exit, the commands after a failed one would still run.
        - hostgate node prepare --kubernetes-version {{ ds.meta_data.kubernetes_version }}
          --release-url '${KUBERNETES_RELEASE_URL:=https://dl.k8s.io/release}' || exit 1
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineHealthCheck
metadata:
  name: "${CLUSTER_NAME}"
# hostgate shows it a Machine only to retry a failed bootstrap, or while a spare Host can take the Machine's place.
spec:
  clusterName: "${CLUSTER_NAME}"
  selector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
  checks:
    nodeStartupTimeoutSeconds: ${NODE_STARTUP_TIMEOUT_SECONDS:=1800}
    # Not "False", which is also what a Node says while it waits for a network plugin.
    unhealthyNodeConditions:
      - type: Ready
        status: Unknown
        timeoutSeconds: ${NODE_SILENCE_TIMEOUT_SECONDS:=900}
  # A replaced Machine's box is wiped. When several are silent at once, that is an outage, and they are left alone.
  remediation:
    triggerIf:
      unhealthyLessThanOrEqualTo: ${MAX_UNHEALTHY_MACHINES:=1}
---
apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: "${CLUSTER_NAME}-network-plugin"
spec:
  clusterSelector:
    matchLabels:
      cluster.x-k8s.io/cluster-name: "${CLUSTER_NAME}"
  strategy: Reconcile
  resources:
    - kind: ConfigMap
      name: "${NETWORK_PLUGIN_CONFIGMAP:=network-plugin}"
