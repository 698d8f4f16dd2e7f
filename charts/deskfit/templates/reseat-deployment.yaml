{{- if include "deskfit.reseat.enabled" . }}
{{- $name := include "deskfit.reseat.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
spec:
  # During an update two overlap, and only the one that holds the Lease acts.
  replicas: 1
  selector:
    matchLabels:
      {{- include "deskfit.reseat.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "deskfit.reseat.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/settings" (toYaml .Values.settings | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      {{- include "deskfit.reseat.podSpec" . | nindent 6 }}
      containers:
        - {{ include "deskfit.reseat.container" . | indent 10 | trim }}
          args:
            - reseat
            - --namespace={{ .Release.Namespace }}
            - --name={{ $name }}
            - --settings=/etc/deskfit/settings.yaml
            - --metrics-host=0.0.0.0
            - --metrics-port=8080
            {{- if (.Values.reseat).barePods }}
            - --bare-pods
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
          volumeMounts:
            - {name: settings, mountPath: /etc/deskfit, readOnly: true}
      volumes:
        - name: settings
          configMap: {name: {{ include "deskfit.name" . }}}
---
# These two are part of the release, and shipped empty, so that an uninstall removes them and an upgrade does not.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
{{- if (.Values.reseat).barePods }}
---
# A bare Pod is saved here while it is made anew.
apiVersion: v1
kind: Secret
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
type: Opaque
{{- end }}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- merge (include "deskfit.reseat.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "deskfit.reseat.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- end }}
