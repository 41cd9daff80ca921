{{- /* Not empty if DirectAccess is off. It is on if the value is missing, as after `helm upgrade --reuse-values`. */}}
{{- define "hostgate.gatewayOnly" }}
{{- if eq (toString .Values.featureGates.DirectAccess) "false" }}true{{ end }}
{{- end }}
