apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: hostgate
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hostgate
  endpoints:
    - port: metrics
