# For kube-apiserver's --authorization-config, in place of --authorization-mode=Node,RBAC.
# It keeps a host from reading another's Host; see docs/security.md.
apiVersion: apiserver.config.k8s.io/v1
kind: AuthorizationConfiguration
authorizers:
  # The condition is the whole rule. What it matches goes to an address where nothing answers, and so is denied.
  - type: Webhook
    name: hostgate-own-host-only
    webhook:
      failurePolicy: Deny
      timeout: 1s
      subjectAccessReviewVersion: v1
      matchConditionSubjectAccessReviewVersion: v1
      connectionInfo:
        type: KubeConfigFile
        kubeConfigFile: /etc/kubernetes/nowhere.kubeconfig
      matchConditions:
        - expression: >-
            'hostgate:hosts' in request.groups &&
            has(request.resourceAttributes) && request.resourceAttributes.group == 'hostgate.dev' &&
            request.user !=
            'hostgate:host:' + request.resourceAttributes.namespace + ':' + request.resourceAttributes.name
  - {type: Node, name: node}
  - {type: RBAC, name: rbac}
