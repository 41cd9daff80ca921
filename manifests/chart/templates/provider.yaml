{{- if .Values.featureGates.Provider }}
{{- if not .Values.featureGates.SecureAccess }}
{{- fail "featureGates.Provider needs featureGates.SecureAccess" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-provider
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [hostgateclusters, hostgatemachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [hostgateclusters/status, hostgatemachines/status]
    verbs: [patch]
  # An annotation on a Machine keeps its health check from replacing it without need.
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines/status]
    verbs: [patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinehealthchecks]
    verbs: [list]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [hostgatemachinetemplates]
    verbs: [get]
  # To tell a hosted control plane, which brings its own endpoint.
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
  {{- if not (include "hostgate.gatewayOnly" .) }}
  # A Machine names its bootstrap Secret, and plans have CLUSTER-hostgate, so hostgate never lists or watches them.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-provider
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-provider
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-view-machines
  labels:
    app.kubernetes.io/name: hostgate
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    hostgate.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [hostgateclusters, hostgatemachines]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-view-rollouts
  labels:
    app.kubernetes.io/name: hostgate
    hostgate.dev/aggregate-to-operator: "true"
# For `hostgate status --wait`.
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments]
    verbs: [list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: ["*"]
    verbs: [get]
{{- end }}
