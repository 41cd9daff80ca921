# To switch on anything under components/, list it in an overlay of this folder.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base/namespace.yaml
  - base/guard.yaml
  - base/crd.yaml
  - base/rbac.yaml
  - base/workload.yaml
  - base/webhooks.yaml
