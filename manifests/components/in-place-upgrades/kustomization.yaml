# Lets a HostgateCluster have `upgrade: InPlace`. List it after the component provider, and before cert-manager.
# Cluster API needs its feature gates RuntimeSDK and InPlaceUpdates.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - extension.yaml
patches:
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --feature-gates=InPlaceUpgrades=true
