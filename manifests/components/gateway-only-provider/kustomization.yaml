# For provider together with gateway-only, which takes away its right to every namespace's Secrets.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - policies.yaml
  - rbac.yaml
