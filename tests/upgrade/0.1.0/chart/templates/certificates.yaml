{{- $name := include "deskfit.name" . }}
{{- if eq .Values.certificates.source "builtin" }}
# deskfit fills this in. It is part of the release so that an uninstall removes the keys.
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "deskfit.secretName" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "deskfit.labels" . | nindent 4 }}
type: Opaque
{{- else if eq .Values.certificates.source "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
spec:
  secretName: {{ include "deskfit.secretName" . }}
  dnsNames: [{{ $name }}.{{ .Release.Namespace }}.svc]
  duration: {{ .Values.certificates.leafLifetime }}
  privateKey: {algorithm: ECDSA, rotationPolicy: Always}
  usages: [digital signature, server auth]
  issuerRef: {{ .Values.certificates.issuerRef | default (dict "name" (printf "%s-ca" $name)) | toJson }}
{{- if not .Values.certificates.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: {{ $name }}-ca, namespace: {{ .Release.Namespace | quote }}}
spec:
  ca: {secretName: {{ $name }}-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: {{ $name }}-ca, namespace: {{ .Release.Namespace | quote }}}
spec:
  isCA: true
  commonName: {{ $name }}-ca
  secretName: {{ $name }}-ca
  duration: {{ .Values.certificates.caLifetime }}
  # The injector publishes one CA at a time, so a renewed CA must keep its key for the old leaf to stay trusted.
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: {{ $name }}-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: {{ $name }}-root, namespace: {{ .Release.Namespace | quote }}}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
