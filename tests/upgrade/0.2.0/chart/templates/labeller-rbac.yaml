{{- if (.Values.labelNodes).enabled }}
{{- $name := include "deskfit.labeller.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "deskfit.labeller.metadata" . | nindent 2 }}
  namespace: {{ .Release.Namespace | quote }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "deskfit.labeller.metadata" . | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "deskfit.labeller.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
# RBAC cannot limit a patch to some fields, and the right to patch a node includes its taints.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  {{- include "deskfit.labeller.metadata" . | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: from-the-labeller
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
  variables:
    - {name: own, expression: "['deskfit.io/gpu-hot', 'deskfit.io/gpu-busy', 'deskfit.io/gpu-memory-full']"}
    - {name: before, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: after, expression: "object.metadata.?labels.orValue({})"}
  validations:
    - message: deskfit's labeller may change only its own three labels
      expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key in variables.own || key in variables.after) &&
        variables.after.all(key, key in variables.own || variables.before[?key] == variables.after[?key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  {{- include "deskfit.labeller.metadata" . | nindent 2 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
