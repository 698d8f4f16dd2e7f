apiVersion: v1
kind: Service
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "deskfit.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ .Values.service.port }}, targetPort: https}
