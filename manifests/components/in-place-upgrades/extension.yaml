apiVersion: runtime.cluster.x-k8s.io/v1beta2
kind: ExtensionConfig
metadata:
  name: hostgate
  labels:
    app.kubernetes.io/name: hostgate
  annotations:
    runtime.cluster.x-k8s.io/inject-ca-from-secret: hostgate-system/hostgate-tls
spec:
  clientConfig:
    service:
      name: hostgate
      namespace: hostgate-system
      port: 443
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-in-place-upgrades
  labels:
    app.kubernetes.io/name: hostgate
# To tell whether Cluster API has its part switched on.
rules:
  - apiGroups: [runtime.cluster.x-k8s.io]
    resources: [extensionconfigs]
    resourceNames: [hostgate]
    verbs: [get]
  - apiGroups: [apps]
    resources: [deployments]
    resourceNames: [capi-controller-manager, capi-kubeadm-control-plane-controller-manager]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-in-place-upgrades
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-in-place-upgrades
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: hostgate-system
