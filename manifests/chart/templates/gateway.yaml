{{- $url := dig "url" "" (.Values.gateway | default dict) }}
{{- if and $url (not .Values.featureGates.Gateway) }}
{{- fail "gateway.url needs featureGates.Gateway" }}
{{- end }}
{{- if .Values.featureGates.Gateway }}
{{- if not .Values.featureGates.SecureAccess }}
{{- fail "featureGates.Gateway needs featureGates.SecureAccess" }}
{{- end }}
{{- if not $url }}
{{- fail "featureGates.Gateway needs gateway.url, the address that boxes dial" }}
{{- end }}
{{- if ne .Release.Namespace "hostgate-system" }}
{{- fail "featureGates.Gateway needs the namespace hostgate-system, where hostgate's commands look for the gateway" }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-gateway
  labels:
    app.kubernetes.io/name: hostgate
rules:
  # The gateway files its callers' requests, and signs those that are approved.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [create, get, list, watch]
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests/approval, certificatesigningrequests/status]
    verbs: [update]
  - apiGroups: [certificates.k8s.io]
    resources: [signers]
    resourceNames: [hostgate.dev/host]
    verbs: [approve, sign]
  - apiGroups: [hostgate.dev]
    resources: [hosts]
    verbs: [create]
  - apiGroups: [hostgate.dev]
    resources: [jointokens]
    verbs: [get, list, watch, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-gateway
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-gateway
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: hostgate-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostgate-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
rules:
  # It can make the CA, but never replace it.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hostgate-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hostgate-gateway]
    verbs: [get, patch, delete]
  # Each replica has one, with a random name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostgate-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostgate-gateway
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: hostgate-system
---
# hostgate writes the gateway's address and the CA's certificate here, for `hostgate token create`. Neither is secret.
apiVersion: v1
kind: ConfigMap
metadata:
  name: hostgate-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostgate-find-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [hostgate-gateway]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostgate-find-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostgate-find-gateway
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-manage-tokens
  labels:
    app.kubernetes.io/name: hostgate
    hostgate.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [hostgate.dev]
    resources: [jointokens]
    verbs: [create, get, list, watch, delete]
  # For `hostgate host reset` and `hostgate host handover`.
  - apiGroups: [hostgate.dev]
    resources: [hosts/status]
    verbs: [patch]
---
# TLS ends in hostgate's Pods, so the load balancer must pass TCP through.
apiVersion: v1
kind: Service
metadata:
  name: hostgate-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
  {{- with dig "service" "annotations" dict .Values.gateway }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ dig "service" "type" "LoadBalancer" .Values.gateway }}
  selector:
    app.kubernetes.io/name: hostgate
  ports:
    - name: gateway
      port: {{ regexFind ":[0-9]+$" (trimSuffix "/" $url) | trimPrefix ":" | default "443" | atoi }}
      targetPort: gateway
{{- end }}
