# hostgate binds this to itself in each namespace where it needs a Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-secrets
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-bind-secrets
  labels:
    app.kubernetes.io/name: hostgate
# Only policies.yaml keeps these from being a right to every Secret.
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [hostgate-secrets]
    verbs: [bind]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate-bind-secrets
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate-bind-secrets
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: hostgate-system
