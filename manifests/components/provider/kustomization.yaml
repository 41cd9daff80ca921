# Makes hostgate a Cluster API infrastructure provider. It needs the component secure-access too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - crds.yaml
  - policies.yaml
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --feature-gates=Provider=true
