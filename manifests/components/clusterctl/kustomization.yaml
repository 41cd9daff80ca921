# What `clusterctl init` asks of a provider. `make clusterctl` puts this on top of the other components.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - {op: replace, path: /spec/template/spec/containers/0/name, value: manager}
      - {op: replace, path: /spec/template/spec/containers/0/image, value: "${HOSTGATE_IMAGE}"}
  # clusterctl moves every Role into the provider's namespace, so the rights on tokens in kube-system must hold everywhere.
  - target: {kind: Role, name: hostgate-tokens}
    options: {allowKindChange: true}
    patch: |-
      - {op: replace, path: /kind, value: ClusterRole}
      - {op: remove, path: /metadata/namespace}
  - target: {kind: RoleBinding, name: hostgate-tokens}
    options: {allowKindChange: true}
    patch: |-
      - {op: replace, path: /kind, value: ClusterRoleBinding}
      - {op: remove, path: /metadata/namespace}
      - {op: replace, path: /roleRef/kind, value: ClusterRole}
