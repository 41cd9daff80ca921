# The rules for a new Cluster as in-process CEL policies. CEL has no parser for the host selector.
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicy
metadata: {name: cel}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {arm: cel}}
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [clusters], operations: [CREATE]}
  matchConditions:
    - name: not-paused-or-released
      expression: >-
        !object.?spec.?paused.orValue(false) &&
        object.metadata.?labels[?'hostgate.dev/gate'].orValue('') != 'released'
  reinvocationPolicy: IfNeeded
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/spec/paused", value: true},
           JSONPatch{op: "add", path: "/metadata/labels/hostgate.dev~1gate", value: "waiting"}]
---
apiVersion: admissionregistration.k8s.io/v1beta1
kind: MutatingAdmissionPolicyBinding
metadata: {name: cel}
spec: {policyName: cel}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: cel}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {arm: cel}}
    resourceRules:
      - {apiGroups: [cluster.x-k8s.io], apiVersions: ["*"], resources: [clusters], operations: [CREATE]}
  validations:
    - expression: "!format.labelValue().validate(object.metadata.name).hasValue()"
    - expression: >-
        object.metadata.?annotations.orValue({}).all(key, !key.startsWith('hostgate.dev/') ||
        key.substring(13) in ['min-hosts', 'host-selector', 'host-source', 'initial-host', 'version', 'wait-timeout'])
    - expression: int(object.metadata.?annotations[?'hostgate.dev/min-hosts'].orValue('1')) > 0
    - expression: >-
        object.metadata.?labels.orValue({}).all(key, !key.startsWith('hostgate.dev/') ||
        key.substring(13) in ['gate', 'ignore'])
    - expression: >-
        object.metadata.?labels[?'hostgate.dev/gate'].orValue('') != 'waiting' || object.spec.?paused.orValue(false)
    - expression: object.spec.?clusterNetwork.?pods.?cidrBlocks.orValue([]).all(block, isCIDR(block))
    - expression: object.spec.?clusterNetwork.?services.?cidrBlocks.orValue([]).all(block, isCIDR(block))
    - expression: >-
        [object.spec.?clusterNetwork.?apiServerPort.orValue(0), object.spec.?controlPlaneEndpoint.?port.orValue(0)]
        .all(port, port >= 0 && port <= 65535)
    - expression: isSemver(object.spec.?topology.?version.orValue('0.0.0'), true)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: cel}
spec: {policyName: cel, validationActions: [Deny]}
