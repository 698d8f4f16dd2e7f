{{- define "deskfit.registration.metadata" -}}
name: {{ include "deskfit.name" . }}
labels:
  {{- include "deskfit.labels" . | nindent 2 }}
annotations:
  # Otherwise AKS rewrites each namespaceSelector, and the next `helm upgrade` fails on the conflict.
  admissions.enforcer/disabled: "true"
{{- if eq .Values.certificates.source "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ include "deskfit.name" . }}
{{- end }}
{{- end }}

{{/*
What all entries share. Takes the root context, a path, the entry's name, and further terms for its namespaceSelector.
caBundle is left out unless the user gives one: a value written at run time survives `helm upgrade` only if the
chart does not mention the key.
*/}}
{{- define "deskfit.registration.entry" -}}
{{- $path := index . 1 -}}
{{- $name := index . 2 -}}
{{- $terms := slice . 3 -}}
{{- with index . 0 -}}
admissionReviewVersions: [v1]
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
    {{- range $terms }}
    - {{ toJson . }}
    {{- end }}
    {{- /* Terms that AKS has added already are repeated: Helm may share a field with it, but not change one. */}}
    {{- $kind := ternary "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" (eq $path "/mutate") }}
    {{- range (lookup "admissionregistration.k8s.io/v1" $kind "" (include "deskfit.name" .)).webhooks }}
    {{- if eq .name $name }}
    {{- range (.namespaceSelector).matchExpressions }}
    {{- if has .key (list "control-plane" "kubernetes.azure.com/managedby") }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
{{- end }}

{{- define "deskfit.registration.workloads" -}}
- {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods]}
- {apiGroups: [apps], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [deployments, statefulsets, replicasets, daemonsets]}
- {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs, cronjobs]}
- {apiGroups: [argoproj.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [rollouts]}
- {apiGroups: [apps.kruise.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [clonesets, statefulsets, daemonsets]}
- {apiGroups: [kubevirt.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [virtualmachines, virtualmachineinstances]}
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
