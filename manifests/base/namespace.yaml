apiVersion: v1
kind: Namespace
metadata:
  name: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
    pod-security.kubernetes.io/enforce: restricted
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
