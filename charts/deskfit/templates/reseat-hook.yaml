{{- /* Once the controller has gone, nothing else would let the queued desktops start. */}}
{{- $hook := "" }}
{{- if include "deskfit.reseat.enabled" . }}
{{- $hook = "post-delete" }}
{{- else if lookup "apps/v1" "Deployment" .Release.Namespace (include "deskfit.reseat.name" .) }}
{{- $hook = "post-upgrade" }}
{{- end }}
{{- if $hook }}
{{- $name := printf "%s-ungate" (include "deskfit.name" .) }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded,hook-failed" }}
{{- $metadata := dict "name" $name "labels" (include "deskfit.reseat.labels" . | fromYaml) "annotations" $annotations }}
{{- $inNamespace := merge (dict "namespace" .Release.Namespace) $metadata }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $inNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata: {{ merge (dict "annotations" (dict "helm.sh/hook-weight" "1")) $inNamespace | toJson }}
spec:
  # So that an image which cannot be pulled does not hold Helm up for long.
  activeDeadlineSeconds: 180
  template:
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      {{- include "deskfit.reseat.podSpec" . | nindent 6 }}
      containers:
        - {{ include "deskfit.reseat.container" . | indent 10 | trim }}
          args: [reseat, --lift-gates]
{{- end }}
