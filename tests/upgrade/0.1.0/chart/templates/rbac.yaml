{{- $name := include "deskfit.name" . }}
{{- $builtin := eq .Values.certificates.source "builtin" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels:
    {{- include "deskfit.labels" . | nindent 4 }}
rules:
  # The view of the cluster.
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims, resourcequotas, limitranges]
    verbs: [list, watch]
  - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [list, watch]}
  - {apiGroups: [deskfit.io], resources: [desktopprofiles, desktoppools], verbs: [list, watch]}
  # Here, not in a Role, so that the release creates nothing in kube-system.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [list, watch]}
  # What a request names, if it is too new to be in the view.
  - {apiGroups: [""], resources: [namespaces], verbs: [get]}
  - {apiGroups: [deskfit.io], resources: [desktopprofiles], verbs: [get]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [get]}
  - {apiGroups: [argoproj.io], resources: [rollouts], verbs: [get]}
  - {apiGroups: [apps.kruise.io], resources: [clonesets, statefulsets], verbs: [get]}
  # The columns of `kubectl get desktopprofiles`.
  - {apiGroups: [deskfit.io], resources: [desktopprofiles/status], verbs: [patch]}
  {{- if $builtin }}
  # caBundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ $name }}]
    verbs: [get, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "deskfit.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
rules:
  # `create` brings back an object that someone deleted. RBAC cannot limit it to a name.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-state], verbs: [get, patch]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  {{- if $builtin }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [{{ include "deskfit.secretName" . }}], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
