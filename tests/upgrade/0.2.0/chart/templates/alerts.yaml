{{- if (.Values.alerts).enabled }}
{{- $name := include "deskfit.name" . }}
{{- $selector := .Values.alerts.selector | default (printf "job=%q, namespace=%q" $name .Release.Namespace) }}
{{- $rules := .Files.Get "alerts/rules.yaml" | fromYamlArray }}
{{- $unknown := .Values.alerts.disabled | default list }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "deskfit.labels" . | fromYaml) (.Values.alerts.labels | default dict) | toYaml | nindent 4 }}
spec:
  groups:
    - name: deskfit
      rules:
        {{- range $rules }}
        {{- if has .alert $unknown }}
        {{- $unknown = without $unknown .alert }}
        {{- else }}
        {{- set . "expr" (replace "SELECTOR" $selector .expr) | list | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- with $unknown }}
{{- fail (printf "alerts.disabled: there is no alert %s" (join ", " .)) }}
{{- end }}
{{- end }}
