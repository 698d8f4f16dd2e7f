{{- if include "deskfit.reseat.enabled" . }}
{{- $name := include "deskfit.reseat.name" . }}
{{- $bare := (.Values.reseat).barePods }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
rules:
  {{- include "deskfit.viewRules" . | nindent 2 }}
  # The admission policy below limits the writes.
  - {apiGroups: [""], resources: [pods], verbs: [get, patch, delete{{ if $bare }}, create{{ end }}]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, update, patch]}
  # This brings back a Lease that someone deleted. RBAC cannot limit it to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  {{- if $bare }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ $name }}], verbs: [get, patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [pods]}
  matchConditions:
    - name: by-the-controller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: pod, expression: "request.operation == 'CREATE' ? object : oldObject"}
  validations:
    - expression: variables.pod.spec.?nodeName.orValue('') == ''
      message: deskfit reseat may not touch a Pod that has a node
    - expression: variables.pod.metadata.?labels[?'deskfit.io/profile'].hasValue()
      message: deskfit reseat may touch only Pods with the label deskfit.io/profile
    - expression: "!(request.namespace in {{ concat (list "kube-system" .Release.Namespace) .Values.webhook.excludeNamespaces | uniq | toJson | replace "\"" "'" }})"
      message: deskfit reseat may not touch a namespace that the webhook leaves alone
    - expression: >-
        request.operation != 'UPDATE' || (object.metadata.labels == oldObject.metadata.labels &&
        object.spec.containers == oldObject.spec.containers &&
        object.spec.?initContainers.orValue([]) == oldObject.spec.?initContainers.orValue([]))
      message: deskfit reseat may not change a Pod's labels or containers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "deskfit.reseat.metadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
