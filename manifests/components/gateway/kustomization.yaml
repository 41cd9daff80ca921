# Gives hosts a door of their own. List it after secure-access, and after cert-manager if you use that.
# Your overlay adds --gateway-url, as in docs/install.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - crd.yaml
  - rbac.yaml
  - service.yaml
  - tunnel.yaml
patches:
  # The memory is for 12,000 links.
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --feature-gates=Gateway=true}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: gateway, containerPort: 8443}}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: tunnel, containerPort: 7445}}
      - op: add
        path: /spec/template/spec/containers/0/env
        value: [{name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]
      - {op: replace, path: /spec/template/spec/containers/0/resources/limits/memory, value: 1Gi}
  # The Secret hostgate-ca is the gateway's.
  - target: {group: cert-manager.io, kind: Certificate, name: hostgate-ca}
    patch: |-
      - {op: replace, path: /spec/secretName, value: hostgate-webhook-ca}
  - target: {group: cert-manager.io, kind: Issuer, name: hostgate-ca}
    patch: |-
      - {op: replace, path: /spec/ca/secretName, value: hostgate-webhook-ca}
