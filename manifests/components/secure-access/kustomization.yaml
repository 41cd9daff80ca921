apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
  - flow-control.yaml
patches:
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --feature-gates=SecureAccess=true
