# What outlives hostgate, so that removing it loses no data and leaves no Host open to other hosts.
# `kubectl delete` obeys no annotation, and no policy can guard a policy. But a policy stays in force while a finalizer
# holds it. "Delete the data" in docs/install.md takes these finalizers off.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  # It grants nothing. Its deletionTimestamp records that these manifests were given to `kubectl delete`.
  name: hostgate-keep-data
  labels:
    app.kubernetes.io/name: hostgate-guard
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [hostgate.dev/guard]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-keep-data
  labels:
    app.kubernetes.io/name: hostgate-guard
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [hostgate.dev/guard]
spec:
  paramKind: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole}
  matchConstraints:
    resourceRules:
      - {apiGroups: [apiextensions.k8s.io], apiVersions: ["*"], resources: [customresourcedefinitions], operations: [DELETE]}
      - {apiGroups: [""], apiVersions: ["*"], resources: [namespaces], operations: [DELETE]}
  matchConditions:
    - name: is-hostgates
      # A namespace that Helm has made has no label.
      expression: >-
        oldObject.metadata.?labels[?'app.kubernetes.io/name'].orValue('') == 'hostgate' ||
        oldObject.metadata.name == 'hostgate-system'
  validations:
    # The first half refuses the first `kubectl delete`, while hostgate is installed. The second refuses each later one.
    - expression: "params.metadata.name != 'hostgate' && !has(params.metadata.deletionTimestamp)"
      reason: Forbidden
      message: it is kept, since it can hold Hosts or Machines; to delete them too, see "Delete the data" in docs/install.md
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-keep-data
  labels:
    app.kubernetes.io/name: hostgate-guard
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [hostgate.dev/guard]
spec:
  policyName: hostgate-keep-data
  validationActions: [Deny]
  paramRef:
    selector:
      matchExpressions:
        - {key: app.kubernetes.io/name, operator: In, values: [hostgate, hostgate-guard]}
    parameterNotFoundAction: Allow
---
# Only the webhook confines a host to its own report, and the hosts' rights can outlast it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-hosts-need-the-webhook
  labels:
    app.kubernetes.io/name: hostgate-guard
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [hostgate.dev/guard]
spec:
  paramKind: {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration}
  matchConstraints:
    resourceRules:
      - {apiGroups: [hostgate.dev], apiVersions: ["*"], resources: [hosts/status], operations: [UPDATE]}
  validations:
    # It is the binding that refuses, when it finds no webhook configuration.
    - expression: "true"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-hosts-need-the-webhook
  labels:
    app.kubernetes.io/name: hostgate-guard
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers: [hostgate.dev/guard]
spec:
  policyName: hostgate-hosts-need-the-webhook
  validationActions: [Deny]
  paramRef:
    name: hostgate
    parameterNotFoundAction: Deny
