# Narrows those rights of hostgate's account that RBAC cannot.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-only-ca-bundle
  labels:
    app.kubernetes.io/name: hostgate
# A wider webhook would see and change any write in the cluster.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: by-hostgate
      expression: "request.userInfo.username == 'system:serviceaccount:hostgate-system:hostgate'"
  variables:
    # With dyn(), fields are compared by whatever keys they have, so one that Kubernetes adds is covered too.
    - name: before
      expression: "dyn(oldObject.webhooks)"
    - name: after
      expression: "dyn(object.?webhooks.orValue([]))"
  validations:
    - expression: >-
        variables.after.map(it, it.name) == variables.before.map(it, it.name) &&
        variables.after.all(now, variables.before.exists(was, [now, was].all(either,
        either.all(key, key == 'clientConfig' || now[?key] == was[?key]) &&
        either.clientConfig.all(key, key == 'caBundle' || now.clientConfig[?key] == was.clientConfig[?key]))))
      reason: Forbidden
      message: hostgate may change only the caBundle of its webhooks
    - expression: >-
        ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(key,
        dyn(object.metadata)[?key] == dyn(oldObject.metadata)[?key])
      reason: Forbidden
      message: hostgate may change only the caBundle of its webhooks
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-only-ca-bundle
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-only-ca-bundle
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-only-own-secrets
  labels:
    app.kubernetes.io/name: hostgate
# Kubernetes fills a Secret of the type service-account-token with the token of any account in its namespace.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: ["*"]
        resources: [secrets]
        operations: [CREATE]
  matchConditions:
    - name: by-hostgate
      expression: "request.userInfo.username == 'system:serviceaccount:hostgate-system:hostgate'"
  validations:
    - expression: "object.type in ['Opaque', 'kubernetes.io/tls', 'cluster.x-k8s.io/secret']"
      reason: Forbidden
      message: hostgate may not create a Secret of this type
    - expression: >-
        request.namespace == 'hostgate-system' ?
        object.metadata.name in ['hostgate-tls', 'hostgate-ca'] : object.metadata.name.endsWith('-hostgate')
      reason: Forbidden
      message: hostgate may create only the Secrets hostgate-tls, hostgate-ca and CLUSTER-hostgate
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-only-own-secrets
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-only-own-secrets
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hostgate-only-own-signer
  labels:
    app.kubernetes.io/name: hostgate
# Another approver might grant it a certificate that the API server trusts.
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [certificates.k8s.io]
        apiVersions: ["*"]
        resources: [certificatesigningrequests]
        operations: [CREATE]
  matchConditions:
    - name: by-hostgate
      expression: "request.userInfo.username == 'system:serviceaccount:hostgate-system:hostgate'"
  validations:
    - expression: "object.spec.signerName == 'hostgate.dev/host'"
      reason: Forbidden
      message: hostgate may file requests only for the signer hostgate.dev/host
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hostgate-only-own-signer
  labels:
    app.kubernetes.io/name: hostgate
spec:
  policyName: hostgate-only-own-signer
  validationActions: [Deny]
