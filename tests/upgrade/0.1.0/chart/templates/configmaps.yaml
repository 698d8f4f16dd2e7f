apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
data:
  settings.yaml: |
    {{- toYaml .Values.settings | nindent 4 }}
  {{- if eq .Values.certificates.source "secret" }}
  ca.crt: {{ .Values.certificates.caBundle | quote }}
  {{- end }}
---
# deskfit remembers vanished nodes here. It is shipped without data, so that an upgrade leaves the data alone.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "deskfit.name" . }}-state
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "deskfit.labels" . | nindent 4 }}
