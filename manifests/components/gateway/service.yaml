# TLS ends in hostgate's Pods, so the load balancer must pass TCP through.
apiVersion: v1
kind: Service
metadata:
  name: hostgate-gateway
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
spec:
  type: LoadBalancer
  selector:
    app.kubernetes.io/name: hostgate
  ports:
    - name: gateway
      port: 443
      targetPort: gateway
