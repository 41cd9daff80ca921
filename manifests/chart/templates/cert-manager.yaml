{{- if .Values.certManager.enabled }}
{{- /* With the gateway, the Secret hostgate-ca is the gateway's. */}}
{{- $secret := ternary "hostgate-webhook-ca" "hostgate-ca" (not (empty .Values.featureGates.Gateway)) }}
# A long-lived CA signs the serving certificate, so that a renewal does not change the caBundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: hostgate-self-signed
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: hostgate-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
spec:
  isCA: true
  commonName: hostgate-ca
  secretName: {{ $secret }}
  duration: 87600h # 10 years
  privateKey:
    algorithm: ECDSA
    size: 256
    # With the same key, a renewed CA still verifies the certificate in use.
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: hostgate-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: hostgate-ca
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
spec:
  ca:
    secretName: {{ $secret }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: hostgate-serving-cert
  namespace: {{ .Release.Namespace | quote }}
  labels:
    app.kubernetes.io/name: hostgate
spec:
  secretName: hostgate-serving-cert
  dnsNames:
    - {{ printf "hostgate.%s.svc" .Release.Namespace | quote }}
  # 90 days, replaced with 60 left: hostgate's own schedule, which the alert rules assume.
  duration: 2160h
  renewBefore: 1440h
  usages: [digital signature, server auth]
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Always
  issuerRef:
    kind: Issuer
    name: hostgate-ca
{{- end }}
