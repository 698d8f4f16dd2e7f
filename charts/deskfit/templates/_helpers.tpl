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

{{/* RBAC rules for the view of the cluster. */}}
{{- define "deskfit.viewRules" -}}
- apiGroups: [""]
  resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims, resourcequotas, limitranges]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csidrivers, csinodes, csistoragecapacities]
  verbs: [list, watch]
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, resourceslices, resourceclaims, resourceclaimtemplates, devicetaintrules]
  verbs: [list, watch]
- apiGroups: [instancetype.kubevirt.io]
  resources: [virtualmachineinstancetypes, virtualmachineclusterinstancetypes]
  verbs: [list, watch]
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
- {apiGroups: [deskfit.io], resources: [desktopprofiles, desktoppools], verbs: [list, watch]}
# Here, not in a Role, so that the release creates nothing in kube-system.
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list, watch]}
{{- end }}

{{/* "true" or nothing. After `helm upgrade --reuse-values` from a chart with no such values, the default holds. */}}
{{- define "deskfit.reseat.enabled" -}}
{{- if dig "enabled" true (.Values.reseat | default dict) }}true{{ end }}
{{- end }}

{{- define "deskfit.reseat.name" -}}
{{ include "deskfit.name" . }}-reseat
{{- end }}

{{- define "deskfit.reseat.selector" -}}
app.kubernetes.io/name: deskfit-reseat
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "deskfit.reseat.labels" -}}
{{ merge (include "deskfit.reseat.selector" . | fromYaml) (include "deskfit.labels" . | fromYaml) | toYaml }}
{{- end }}

{{/* The metadata of its objects, but for the namespace. */}}
{{- define "deskfit.reseat.metadata" -}}
name: {{ include "deskfit.reseat.name" . }}
labels:
  {{- include "deskfit.reseat.labels" . | nindent 2 }}
{{- end }}

{{/* What the specs of the controller's Pod and of the hook's have in common. */}}
{{- define "deskfit.reseat.podSpec" -}}
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key := list "priorityClassName" "nodeSelector" "tolerations" }}
{{- with index $.Values $key }}
{{ $key }}: {{ toJson . }}
{{- end }}
{{- end }}
securityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "deskfit.reseat.container" -}}
name: reseat
image: {{ include "deskfit.image" . }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
resources: {{ (.Values.reseat).resources | default (dict "requests" (dict "cpu" "50m" "memory" "320Mi") "limits" (dict "memory" "1Gi")) | toJson }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
