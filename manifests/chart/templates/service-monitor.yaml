{{- /* `helm upgrade --reuse-values` from an earlier chart brings no serviceMonitor. */}}
{{- if (.Values.serviceMonitor).enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: hostgate
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hostgate
  endpoints:
    - port: metrics
{{- end }}
