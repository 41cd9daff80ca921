# Gates only Namespaces labelled hostgate.dev/enabled=true.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      group: admissionregistration.k8s.io
      kind: (Mutating|Validating)WebhookConfiguration
      name: hostgate
    # The test guards the index: a selector on the host webhook would leave hosts unconfined.
    patch: |-
      - op: test
        path: /webhooks/0/name
        value: clusters.hostgate.dev
      - op: add
        path: /webhooks/0/namespaceSelector/matchExpressions/-
        value: {key: hostgate.dev/enabled, operator: In, values: ["true"]}
  - target:
      group: admissionregistration.k8s.io
      kind: ValidatingWebhookConfiguration
      name: hostgate
    patch: |-
      - op: test
        path: /webhooks/2/name
        value: released.clusters.hostgate.dev
      - op: add
        path: /webhooks/2/namespaceSelector/matchExpressions/-
        value: {key: hostgate.dev/enabled, operator: In, values: ["true"]}
