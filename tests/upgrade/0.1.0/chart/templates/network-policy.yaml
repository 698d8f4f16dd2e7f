{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "deskfit.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ .Values.containerPort }}}]
      {{- with .Values.networkPolicy.from }}
      from: {{ toJson . }}
      {{- end }}
  egress:
    - ports:
        {{- range .Values.networkPolicy.apiServerPorts }}
        - port: {{ . }}
        {{- end }}
        # Some clusters give the API server's address as a name.
        - {port: 53, protocol: UDP}
        - {port: 53, protocol: TCP}
{{- end }}
