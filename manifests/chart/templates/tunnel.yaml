{{- if .Values.featureGates.Gateway }}
# Cluster API and `hostgate connect` reach a site through this. Each Cluster's endpoint is an alias of it.
apiVersion: v1
kind: Service
metadata:
  name: hostgate-tunnel
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
spec:
  selector:
    app.kubernetes.io/name: hostgate
  ports:
    - name: tunnel
      port: 7445
      targetPort: tunnel
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-connect
  labels:
    app.kubernetes.io/name: hostgate
# The API server does not tell a Service who calls. So the path names the caller, and this holds it to the truth.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [services/proxy]
        operations: [CONNECT]
  matchConditions:
    - name: to-the-tunnel
      expression: "request.namespace == 'hostgate-system' && request.name.contains('hostgate-tunnel')"
  variables:
    - name: path
      expression: "object.?path.orValue('').split('/')"
  validations:
    - expression: >-
        size(variables.path) == 5 && variables.path[1] == 'connect' &&
        variables.path[4] == request.userInfo.username.replace('/', '|') &&
        authorizer.group('').resource('secrets').namespace(variables.path[2])
        .name(variables.path[3] + '-kubeconfig').check('get').allowed()
      reason: Forbidden
      message: only someone who may read a Cluster's kubeconfig may connect to it, and only under their own name
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-connect
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-connect
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostgate-connect
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["hostgate-tunnel:tunnel"]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostgate-connect
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostgate-connect
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:authenticated
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-only-tunnel-names
  labels:
    app.kubernetes.io/name: hostgate
# Any other Service could draw the cluster's traffic, by its externalIPs.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [services]
        operations: [CREATE, DELETE]
  matchConditions:
    - name: by-hostgate
      expression: "request.userInfo.username == 'system:serviceaccount:hostgate-system:hostgate'"
  validations:
    - expression: >-
        [object, oldObject].all(it, it == null ||
        (it.metadata.name.startsWith('tunnel-') && it.spec.type == 'ExternalName' && !has(it.spec.externalIPs) &&
        it.spec.externalName.startsWith('hostgate-tunnel.hostgate-system.svc.')))
      reason: Forbidden
      message: hostgate may create and delete only aliases of hostgate-tunnel
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-only-tunnel-names
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-only-tunnel-names
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: hostgate-tunnel-names
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: hostgate-tunnel-names
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: hostgate-tunnel-names
subjects:
  - kind: ServiceAccount
    name: hostgate
    namespace: hostgate-system
{{- end }}
