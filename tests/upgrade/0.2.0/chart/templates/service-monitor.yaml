{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "deskfit.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "deskfit.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "deskfit.selector" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
      tlsConfig:
        serverName: {{ include "deskfit.name" . }}.{{ .Release.Namespace }}.svc
        ca:
          {{- if eq .Values.certificates.source "secret" }}
          configMap: {name: {{ include "deskfit.name" . }}, key: ca.crt}
          {{- else }}
          secret: {name: {{ include "deskfit.secretName" . }}, key: ca.crt}
          {{- end }}
{{- end }}
