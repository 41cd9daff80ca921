apiVersion: v1
kind: ServiceAccount
metadata:
  name: hostgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, watch, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters/status]
    verbs: [patch]
  - apiGroups: [hostgate.dev]
    resources: [hosts]
    verbs: [get, list, watch, patch]
  - apiGroups: [hostgate.dev]
    resources: [hosts/status]
    verbs: [patch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create]
  # To learn the names that its certificate needs, and to keep the caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [hostgate]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: hostgate
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: hostgate
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
rules:
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [hostgate-tls]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [hostgate]
    verbs: [get, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostgate
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-view
  labels:
    app.kubernetes.io/name: hostgate
    rbac.authorization.k8s.io/aggregate-to-view: "true"
    hostgate.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [hostgate.dev]
    resources: [hosts]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-operator
  labels:
    app.kubernetes.io/name: hostgate
# For a RoleBinding of your own. It is not part of `edit`, since writing a Host is root on its box.
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        hostgate.dev/aggregate-to-operator: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: hostgate-manage-hosts
  labels:
    app.kubernetes.io/name: hostgate
    hostgate.dev/aggregate-to-operator: "true"
rules:
  - apiGroups: [hostgate.dev]
    resources: [hosts]
    verbs: [create, update, patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machines]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [get, list, watch]
