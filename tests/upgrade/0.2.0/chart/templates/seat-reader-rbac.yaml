{{- $name := printf "%s-seat-reader" (include "deskfit.name" .) }}
# For portals: a profile's status holds its free seats.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "deskfit.labels" . | nindent 4 }}
rules:
  - {apiGroups: [deskfit.io], resources: [desktopprofiles], verbs: [get, list, watch]}
  - {apiGroups: [deskfit.io], resources: [desktopprofiles/status], verbs: [get]}
{{- with .Values.seatReaders }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "deskfit.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson . }}
{{- end }}
