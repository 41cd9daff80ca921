{{- if .Values.featureGates.BYOH }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-byoh
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [byohosts]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-byoh
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-byoh
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: {{ .Release.Namespace | quote }}
{{- end }}
