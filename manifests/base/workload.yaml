apiVersion: v1
kind: Service
metadata:
  name: hostgate
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
spec:
  selector:
    app.kubernetes.io/name: hostgate
  ports:
    - name: https
      port: 443
      targetPort: https
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hostgate
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: hostgate
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: 1
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hostgate
    spec:
      serviceAccountName: hostgate
      # As Cluster API's own Pods: a management cluster may have only control-plane nodes.
      tolerations:
        - {key: node-role.kubernetes.io/master, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        # A preference, so that a management cluster of one node still runs both.
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: hostgate
      containers:
        - name: hostgate
          image: hostgate:0.2.0
          args:
            - serve
            - --log-format=json
          ports:
            - name: https
              containerPort: 9443
            - name: metrics
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 2
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests:
              cpu: 50m
              memory: 64Mi
            limits:
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hostgate
  namespace: hostgate-system
  labels:
    app.kubernetes.io/name: hostgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hostgate
