{{- define "deskfit.registration.metadata" -}}
name: {{ include "deskfit.name" . }}
labels:
  {{- include "deskfit.labels" . | nindent 2 }}
{{- if eq .Values.certificates.source "cert-manager" }}
annotations:
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "deskfit.name" . }}
{{- end }}
{{- end }}

{{/*
What all entries share; takes the root context and a path, and ends inside the namespaceSelector's list.
caBundle is left out unless the user gives one: a value written at run time survives `helm upgrade` only if the
chart does not mention the key.
*/}}
{{- define "deskfit.registration.entry" -}}
{{- $path := index . 1 -}}
{{- with index . 0 -}}
admissionReviewVersions: [v1]
sideEffects: None
matchPolicy: Equivalent
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
clientConfig:
  service:
    name: {{ include "deskfit.name" . }}
    namespace: {{ .Release.Namespace | quote }}
    port: {{ .Values.service.port }}
    path: {{ $path }}
  {{- if eq .Values.certificates.source "secret" }}
  caBundle: {{ required "certificates.caBundle is needed when certificates.source is secret" .Values.certificates.caBundle | b64enc }}
  {{- end }}
namespaceSelector:
  matchExpressions:
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ concat (list "kube-system" .Release.Namespace) .Values.webhook.excludeNamespaces | uniq | toJson }}
{{- end }}
{{- end }}

{{- define "deskfit.registration.workloads" -}}
- {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
- {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, replicasets, daemonsets]}
- {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
- {apiGroups: [argoproj.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rollouts]}
- {apiGroups: [apps.kruise.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [clonesets, statefulsets, daemonsets]}
{{- end }}

{{/* CEL. An objectSelector would see only the object's own labels, not those of its pod template. */}}
{{- define "deskfit.cel.labelled" -}}
object.metadata.?labels[?'deskfit.io/profile'].hasValue() ||
object.?spec.?template.?metadata.?labels[?'deskfit.io/profile'].hasValue() ||
object.?spec.?jobTemplate.?spec.?template.?metadata.?labels[?'deskfit.io/profile'].hasValue()
{{- end }}

{{/* CEL. Edits of finalizers and annotations, and objects on their way out, never wait for deskfit. */}}
{{- define "deskfit.cel.changed" -}}
oldObject == null || (!has(object.metadata.deletionTimestamp) && (object.spec != oldObject.spec ||
object.metadata.?labels[?'deskfit.io/profile'].orValue('') != oldObject.metadata.?labels[?'deskfit.io/profile'].orValue('')))
{{- end }}

{{/* CEL. What a controller makes was judged as its workload. */}}
{{- define "deskfit.cel.notFromController" -}}
!(request.kind.kind == 'ReplicaSet' || (request.kind.kind == 'Pod' && request.operation == 'CREATE')) ||
!object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false))
{{- end }}
