{{- if (.Values.dashboard).enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "deskfit.name" . }}-grafana
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "deskfit.labels" . | fromYaml) (.Values.dashboard.labels | default (dict "grafana_dashboard" "1")) | toYaml | nindent 4 }}
data:
  deskfit.json: |
    {{- .Files.Get "dashboards/deskfit.json" | trim | nindent 4 }}
{{- end }}
