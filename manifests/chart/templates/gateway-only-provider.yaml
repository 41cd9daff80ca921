{{- if and .Values.featureGates.Provider (include "hostgate.gatewayOnly" .) }}
# Where hostgate may give itself the role hostgate-secrets.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-only-secrets-binding
  labels:
    app.kubernetes.io/name: hostgate
# RBAC alone would let it hand any of its rights to anyone, in any namespace.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        resources: [rolebindings]
        operations: [CREATE]
  matchConditions:
    - name: by-hostgate
      expression: "request.userInfo.username == 'system:serviceaccount:hostgate-system:hostgate'"
  validations:
    - expression: >-
        request.name == 'hostgate-secrets' &&
        object.roleRef.kind == 'ClusterRole' && object.roleRef.name == 'hostgate-secrets' &&
        object.?subjects.orValue([]).map(it, [it.kind, it.?namespace.orValue(''), it.name]) ==
        [['ServiceAccount', 'hostgate-system', 'hostgate']]
      reason: Forbidden
      message: hostgate may create only the RoleBinding hostgate-secrets, of that ClusterRole to its own account
    - expression: "!(request.namespace in ['kube-system', 'hostgate-system'])"
      reason: Forbidden
      message: hostgate may not read the Secrets of this namespace; put the Cluster into another
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-only-secrets-binding
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-only-secrets-binding
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-secrets-need-a-cluster
  labels:
    app.kubernetes.io/name: hostgate
# A missing parameter refuses before any matchCondition is read. So this goes by the name, to spare other RoleBindings.
spec:
  paramKind: {apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster}
  matchConstraints:
    resourceRules:
      - apiGroups: [rbac.authorization.k8s.io]
        apiVersions: ["*"]
        resources: [rolebindings]
        resourceNames: [hostgate-secrets]
        operations: [CREATE]
  validations:
    # It is the binding that refuses, when it finds no Cluster in the RoleBinding's namespace.
    - expression: "true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-secrets-need-a-cluster
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-secrets-need-a-cluster
  validationActions: [Deny]
  paramRef:
    selector: {}
    parameterNotFoundAction: Deny
---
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
{{- end }}
