# The same cluster as in cluster-template-edge.yaml, with the same variables, made from the ClusterClass `hostgate-edge`.
# Cluster API needs its feature gate ClusterTopology for this.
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
  topology:
    classRef:
      name: hostgate-edge
    version: "${KUBERNETES_VERSION}"
    controlPlane:
      replicas: ${CONTROL_PLANE_MACHINE_COUNT}
    workers:
      machineDeployments:
        - class: worker
          name: workers
          replicas: ${WORKER_MACHINE_COUNT}
    variables:
      - name: nodeCIDR
        value: "${NODE_CIDR:=10.254.0.0/16}"
      - name: controlPlaneMaxSurge
        value: ${CONTROL_PLANE_MAX_SURGE:=1}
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
