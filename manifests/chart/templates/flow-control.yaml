{{- if and .Values.featureGates.SecureAccess (not (include "hostgate.gatewayOnly" .)) }}
# A report waits for hostgate's webhooks. Without a level of their own, hosts would take every ordinary user's
# share of the API server while hostgate hangs.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: hostgate-hosts
  labels:
    app.kubernetes.io/name: hostgate
spec:
  type: Limited
  limited:
    # As the kubelets have.
    nominalConcurrencyShares: 30
    lendablePercent: 33
    borrowingLimitPercent: 0
    limitResponse:
      type: Queue
      queuing:
        queues: 64
        handSize: 6
        queueLengthLimit: 50
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: hostgate-hosts
  labels:
    app.kubernetes.io/name: hostgate
spec:
  matchingPrecedence: 8500
  priorityLevelConfiguration:
    name: hostgate-hosts
  # One host or token that floods delays few others.
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: Group
          group:
            name: hostgate:hosts
        - kind: Group
          group:
            name: system:bootstrappers:hostgate
      resourceRules:
        - verbs: ["*"]
          apiGroups: ["*"]
          resources: ["*"]
          namespaces: ["*"]
          clusterScope: true
      nonResourceRules:
        - verbs: ["*"]
          nonResourceURLs: ["*"]
{{- end }}
