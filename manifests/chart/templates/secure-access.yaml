{{- if .Values.featureGates.SecureAccess }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-approver
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [get, list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [kubernetes.io/kube-apiserver-client]
    verbs: [approve]
  - apiGroups: [hostgate.dev]
    resources: [hosts]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-approver
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-approver
{{- if include "hostgate.gatewayOnly" . }}
subjects: []
{{- else }}
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostgate-tokens
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hostgate
rules:
  # Tokens are read live and their uses counted in an annotation. RBAC has no name prefixes.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostgate-tokens
  namespace: kube-system
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostgate-tokens
{{- if include "hostgate.gatewayOnly" . }}
subjects: []
{{- else }}
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-bootstrapper
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-bootstrapper
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-bootstrapper
{{- if include "hostgate.gatewayOnly" . }}
subjects: []
{{- else }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:bootstrappers:hostgate
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-host
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get]
  # Admission narrows this to the host's own report. With patch, the API server's errors would quote any Host.
  - apiGroups: [hostgate.dev]
    resources: [hosts/status]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-host
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-host
{{- if include "hostgate.gatewayOnly" . }}
subjects: []
{{- else }}
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: hostgate:hosts
{{- end }}
{{- end }}
