# cert-manager issues the serving certificate and keeps the caBundle, in place of hostgate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificates.yaml
patches:
  - target:
      group: admissionregistration.k8s.io
      kind: (Mutating|Validating)WebhookConfiguration
      name: hostgate
    # The target decides the kind; the one below is only a required field.
    patch: |-
      apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata:
        name: hostgate
        annotations:
          cert-manager.io/inject-ca-from: hostgate-system/hostgate-serving-cert
  - target: {kind: ExtensionConfig, name: hostgate}
    patch: |-
      - op: replace
        path: /metadata/annotations/runtime.cluster.x-k8s.io~1inject-ca-from-secret
        value: hostgate-system/hostgate-serving-cert
  - target: {kind: Deployment, name: hostgate}
    patch: |-
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --tls-cert=/tls/tls.crt
      - op: add
        path: /spec/template/spec/containers/0/args/-
        value: --tls-key=/tls/tls.key
  # A merge, so that volumes added by an overlay are kept.
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: hostgate
        namespace: hostgate-system
      spec:
        template:
          spec:
            containers:
              - name: hostgate
                volumeMounts:
                  - name: tls
                    mountPath: /tls
                    readOnly: true
            volumes:
              - name: tls
                secret:
                  secretName: hostgate-serving-cert
