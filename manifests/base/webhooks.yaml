# A request that matches here fails or waits while hostgate is down, so each webhook matches as little as it can.
# `caBundle` is left out: hostgate sets it, and applying this file again then leaves it alone.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: hostgate
  labels:
    app.kubernetes.io/name: hostgate
webhooks:
  - name: clusters.hostgate.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: hostgate
        namespace: hostgate-system
        path: /mutate-cluster
    reinvocationPolicy: IfNeeded
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: [v1beta2, v1beta1]
        resources: [clusters]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: hostgate.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: hostgate.dev/ignore, operator: NotIn, values: ["true"]}
    matchConditions:
      - name: create-or-replace-or-escape-from-waiting
        expression: >-
          oldObject == null ||
          (!has(object.metadata.uid) && oldObject.metadata.?labels[?'hostgate.dev/gate'].hasValue()) ||
          (oldObject.metadata.?labels[?'hostgate.dev/gate'].orValue('') == 'waiting' &&
          !has(oldObject.metadata.deletionTimestamp) &&
          object.metadata.?labels[?'hostgate.dev/gate'].orValue('') != 'released' &&
          (object.metadata.?labels[?'hostgate.dev/gate'].orValue('') != 'waiting' ||
          object.?spec.?paused.orValue(false) != true))
  - name: hosts.hostgate.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: hostgate
        namespace: hostgate-system
        path: /mutate-host
    rules:
      - apiGroups: [hostgate.dev]
        apiVersions: [v1alpha1]
        resources: [hosts, hosts/status]
        operations: [UPDATE]
        scope: Namespaced
    matchConditions:
      # A write without the UID replaces the whole Host. So does one from an outdated export.
      - name: by-a-host-or-changes-the-report-or-replaces
        expression: >-
          'hostgate:hosts' in request.userInfo.?groups.orValue([]) ||
          (request.?subResource.orValue('') == 'status' ?
          object.?status.?report.hasValue() && object.?status.?report != oldObject.?status.?report :
          !has(object.metadata.uid) ||
          (request.?options.?fieldManager.orValue('') != 'hostgate' &&
          (object.metadata.?generation != oldObject.metadata.?generation ||
          (oldObject.?spec.?identity.hasValue() && object.?spec.?identity != oldObject.?spec.?identity) ||
          (oldObject.?spec.?revoked.hasValue() && object.?spec.?revoked != oldObject.?spec.?revoked &&
          object.metadata.?annotations[?'hostgate.dev/changed-by'] !=
          oldObject.metadata.?annotations[?'hostgate.dev/changed-by']))))
  # Notes who changes a Host, for the audit trail. It blocks nothing while hostgate is down.
  - name: audit.hosts.hostgate.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    clientConfig:
      service:
        name: hostgate
        namespace: hostgate-system
        path: /mutate-host
    rules:
      - apiGroups: [hostgate.dev]
        apiVersions: [v1alpha1]
        resources: [hosts]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    matchConditions:
      - name: not-by-hostgate
        expression: "request.userInfo.username != 'system:serviceaccount:hostgate-system:hostgate'"
      - name: changes-the-spec-or-annotations
        expression: >-
          oldObject == null || object.?spec != oldObject.?spec ||
          object.metadata.?annotations != oldObject.metadata.?annotations
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: hostgate
  labels:
    app.kubernetes.io/name: hostgate
webhooks:
  - name: clusters.hostgate.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: hostgate
        namespace: hostgate-system
        path: /validate-cluster
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: [v1beta2, v1beta1]
        resources: [clusters]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: hostgate.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: hostgate.dev/ignore, operator: NotIn, values: ["true"]}
    matchConditions:
      - name: create-or-edit-while-waiting
        expression: >-
          oldObject == null ||
          (!has(oldObject.metadata.deletionTimestamp) &&
          object.metadata.?labels[?'hostgate.dev/gate'].orValue('') != 'released' &&
          (object.metadata.?labels[?'hostgate.dev/gate'].orValue('') == 'waiting' ||
          oldObject.metadata.?labels[?'hostgate.dev/gate'].orValue('') == 'waiting') &&
          (object.?spec != oldObject.?spec ||
          object.metadata.?labels != oldObject.metadata.?labels ||
          object.metadata.?annotations != oldObject.metadata.?annotations))
  # No selector here: this is what confines a host and revokes its certificate.
  - name: hosts.hostgate.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    timeoutSeconds: 10
    clientConfig:
      service:
        name: hostgate
        namespace: hostgate-system
        path: /validate-host
    rules:
      - apiGroups: [hostgate.dev]
        apiVersions: [v1alpha1]
        resources: [hosts, hosts/status]
        operations: [CREATE, UPDATE, DELETE]
        scope: Namespaced
    matchConditions:
      - name: by-a-host
        expression: "'hostgate:hosts' in request.userInfo.?groups.orValue([])"
  # Catches a typo in a released Cluster's settings. It blocks nothing while hostgate is down.
  - name: released.clusters.hostgate.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    clientConfig:
      service:
        name: hostgate
        namespace: hostgate-system
        path: /validate-cluster
    rules:
      - apiGroups: [cluster.x-k8s.io]
        apiVersions: [v1beta2, v1beta1]
        resources: [clusters]
        operations: [UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: hostgate.dev/ignore, operator: NotIn, values: ["true"]}
    objectSelector:
      matchExpressions:
        - {key: hostgate.dev/ignore, operator: NotIn, values: ["true"]}
    matchConditions:
      - name: released
        expression: >-
          !has(oldObject.metadata.deletionTimestamp) &&
          object.metadata.?labels[?'hostgate.dev/gate'].orValue('') != 'waiting' &&
          (object.metadata.?labels[?'hostgate.dev/gate'].orValue('') == 'released' ||
          oldObject.metadata.?labels[?'hostgate.dev/gate'].orValue('') == 'released')
      - name: not-written-by-hostgate
        expression: "request.?options.?fieldManager.orValue('') != 'hostgate'"
      - name: sets-a-setting-or-the-version
        expression: >-
          object.?spec.?topology.?version != oldObject.?spec.?topology.?version ||
          object.metadata.?annotations.orValue({}).exists(key, key.startsWith('hostgate.dev/') &&
          object.metadata.?annotations[?key] != oldObject.metadata.?annotations[?key]) ||
          object.metadata.?labels.orValue({}).exists(key, key.startsWith('hostgate.dev/') &&
          object.metadata.?labels[?key] != oldObject.metadata.?labels[?key] &&
          !(key == 'hostgate.dev/gate' && object.metadata.labels[key] == 'released'))
