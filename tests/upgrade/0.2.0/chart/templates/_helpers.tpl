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

{{- define "deskfit.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{- define "deskfit.labeller.name" -}}
{{ include "deskfit.name" . }}-labeller
{{- end }}

{{/* Another name than the webhook's, or its Service, budget and NetworkPolicy would select this Pod too. */}}
{{- define "deskfit.labeller.selector" -}}
app.kubernetes.io/name: deskfit-labeller
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The metadata of its objects, but for the namespace. */}}
{{- define "deskfit.labeller.metadata" -}}
name: {{ include "deskfit.labeller.name" . }}
labels:
  {{- merge (include "deskfit.labeller.selector" . | fromYaml) (include "deskfit.labels" . | fromYaml) | toYaml | nindent 2 }}
{{- end }}
