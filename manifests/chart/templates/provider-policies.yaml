{{- if .Values.featureGates.Provider }}
# Refuses two deletions that would take a box out of its cluster in the wrong way.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-drain-first
  labels:
    app.kubernetes.io/name: hostgate
# Cluster API skips the drain of a Machine whose infrastructure is being deleted already.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [infrastructure.cluster.x-k8s.io]
        apiVersions: ["*"]
        resources: [hostgatemachines]
        operations: [DELETE]
  variables:
    - name: holds
      expression: "oldObject.?status.?conditions.orValue([]).filter(it, it.status == 'True').map(it, it.type)"
    # Another name for Cluster API's account costs only a retry: hostgate sees it fail, and lifts the condition.
    - name: isByClusterAPI
      expression: >-
        request.userInfo.username.endsWith(':capi-manager') ||
        'clusterctl.cluster.x-k8s.io/delete-for-move' in oldObject.metadata.?annotations.orValue({})
    - name: isByHandWhilePaused
      expression: >-
        'Paused' in variables.holds && !request.userInfo.username.endsWith(':generic-garbage-collector') &&
        request.userInfo.username != 'system:kube-controller-manager'
  validations:
    - expression: >-
        !('DrainRequired' in variables.holds) || variables.isByClusterAPI || variables.isByHandWhilePaused ||
        !('hostgate.dev/cleanup' in oldObject.metadata.?finalizers.orValue([]))
      reason: Forbidden
      message: its Node must be drained first; delete its Machine, and Cluster API then deletes this
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-drain-first
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-drain-first
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-clean-first
  labels:
    app.kubernetes.io/name: hostgate
# The order to clean travels in the Host, so a namespace's deletion must leave that for last. It tries again by itself.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [hostgate.dev]
        apiVersions: ["*"]
        resources: [hosts]
        operations: [DELETE]
  variables:
    - name: holds
      expression: "oldObject.?status.?conditions.orValue([]).filter(it, it.status == 'True').map(it, it.type)"
  validations:
    - expression: >-
        !has(namespaceObject.metadata.deletionTimestamp) || !oldObject.?spec.?machine.hasValue() ||
        !('Ready' in variables.holds) || 'MachineGone' in variables.holds || oldObject.spec.?revoked.orValue(false)
      reason: Forbidden
      message: its box is on line, and has yet to clean itself; to go on without that, revoke the Host
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-clean-first
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-clean-first
  validationActions: [Deny]
{{- end }}
