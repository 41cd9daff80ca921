apiVersion: v1
kind: Namespace
metadata:
  name: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
    pod-security.kubernetes.io/enforce: restricted
