{{/* The name of every object. Short enough to leave room for a suffix. */}}
{{- define "deskfit.name" -}}
{{- $name := ternary .Release.Name (printf "%s-deskfit" .Release.Name) (contains "deskfit" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 54 | trimSuffix "-" -}}
{{- end }}

{{- define "deskfit.selector" -}}
app.kubernetes.io/name: deskfit
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "deskfit.labels" -}}
{{ include "deskfit.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of most namespaced objects. */}}
{{- define "deskfit.metadata" -}}
name: {{ include "deskfit.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "deskfit.labels" . | nindent 2 }}
{{- end }}

{{- define "deskfit.secretName" -}}
{{- if eq .Values.certificates.source "secret" -}}
{{ required "certificates.secretName is needed when certificates.source is secret" .Values.certificates.secretName }}
{{- else if eq .Values.certificates.source "cert-manager" -}}
{{ include "deskfit.name" . }}-issued
{{- else -}}
{{ include "deskfit.name" . }}-tls
{{- end -}}
{{- end }}
