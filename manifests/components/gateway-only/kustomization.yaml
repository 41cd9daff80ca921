# DirectAccess=false. List it after secure-access, provider and gateway. With provider, add gateway-only-provider too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policies.yaml
patches:
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --feature-gates=DirectAccess=false}
  # Emptied, and not left out, since `kubectl apply` removes nothing.
  - target: {kind: "(Cluster)?RoleBinding", name: "hostgate-(approver|tokens|bootstrapper|host)"}
    patch: |-
      - {op: replace, path: /subjects, value: []}
  - target: {kind: ClusterRole, name: hostgate-provider}
    patch: |-
      - {op: test, path: /rules/7/resources, value: [secrets]}
      - {op: remove, path: /rules/7}
  - target: {group: flowcontrol.apiserver.k8s.io, name: hostgate-hosts}
    # The target decides the kind; the one below is only a required field.
    patch: |-
      $patch: delete
      apiVersion: flowcontrol.apiserver.k8s.io/v1
      kind: FlowSchema
      metadata:
        name: hostgate-hosts
