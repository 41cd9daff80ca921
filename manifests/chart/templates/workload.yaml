apiVersion: v1
kind: Service
metadata:
  name: hostgate
  namespace: {{ .Release.Namespace | quote }}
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
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
spec:
  replicas: {{ .Values.replicas | int }}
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
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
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
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          args:
            - serve
            - --log-format=json
            {{- if .Values.featureGates.SecureAccess }}
            - --feature-gates=SecureAccess=true
            {{- end }}
            {{- if .Values.featureGates.BYOH }}
            - --feature-gates=BYOH=true
            {{- end }}
            {{- if .Values.featureGates.Provider }}
            - --feature-gates=Provider=true
            {{- end }}
            {{- if .Values.featureGates.InPlaceUpgrades }}
            - --feature-gates=InPlaceUpgrades=true
            {{- end }}
            {{- if .Values.certManager.enabled }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- end }}
            {{- if .Values.featureGates.Gateway }}
            - --feature-gates=Gateway=true
            {{- if include "hostgate.gatewayOnly" . }}
            - --feature-gates=DirectAccess=false
            {{- end }}
            - {{ printf "--gateway-url=%s" (dig "url" "" (.Values.gateway | default dict) | trimSuffix "/") | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          ports:
            - name: https
              containerPort: 9443
            - name: metrics
              containerPort: 8080
            {{- if .Values.featureGates.Gateway }}
            - name: gateway
              containerPort: 8443
            - name: tunnel
              containerPort: 7445
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            {{- end }}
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
          {{- with deepCopy (.Values.resources | default dict) }}
          {{- if eq (dig "limits" "memory" "none" . | toString) "" }}
          {{- $_ := set .limits "memory" (ternary "256Mi" "1Gi" (empty $.Values.featureGates.Gateway)) }}
          {{- end }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- if .Values.certManager.enabled }}
          volumeMounts:
            - name: tls
              mountPath: /tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: hostgate-serving-cert
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: hostgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: hostgate
