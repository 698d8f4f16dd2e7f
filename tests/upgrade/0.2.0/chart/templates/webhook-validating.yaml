apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "deskfit.registration.metadata" . | nindent 2 }}
webhooks:
  - name: validate.deskfit.io
    failurePolicy: Ignore
    sideEffects: None
    rules:
      {{- include "deskfit.registration.workloads" . | nindent 6 }}
      - {apiGroups: [apps, argoproj.io, apps.kruise.io], apiVersions: ["*"], operations: [UPDATE], resources: ["*/scale"]}
      - {apiGroups: [autoscaling], apiVersions: [v2], operations: [CREATE, UPDATE], resources: [horizontalpodautoscalers]}
      - {apiGroups: [deskfit.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE, DELETE], resources: [desktopprofiles]}
      - {apiGroups: [deskfit.io], apiVersions: [v1alpha1], operations: [CREATE, UPDATE], resources: [desktoppools]}
    matchConditions:
      # A Scale and an autoscaler carry no labels of their target, so deskfit has to look that up.
      - name: may-be-a-desktop
        expression: >-
          request.kind.group in ['deskfit.io', 'autoscaling'] ||
          {{- include "deskfit.cel.labelled" . | nindent 10 }}
      - name: changed
        expression: >-
          request.operation == 'DELETE' ||
          {{- include "deskfit.cel.changed" . | nindent 10 }}
      - name: not-scaling-down
        expression: >-
          request.kind.kind != 'Scale' || object.?spec.?replicas.orValue(0) > oldObject.?spec.?replicas.orValue(0)
      - name: not-from-a-controller
        expression: >-
          {{- include "deskfit.cel.notFromController" . | nindent 10 }}
    {{- include "deskfit.registration.entry" (list . "/validate" "validate.deskfit.io") | nindent 4 }}

  # The other workloads of namespaces that opt in. No request matches both entries.
  - name: all.validate.deskfit.io
    failurePolicy: Ignore
    sideEffects: None
    rules:
      {{- include "deskfit.registration.workloads" . | nindent 6 }}
    matchConditions:
      - name: unlabelled
        expression: >-
          !({{ include "deskfit.cel.labelled" . | indent 10 | trim }})
      - name: changed
        expression: >-
          {{- include "deskfit.cel.changed" . | nindent 10 }}
      - name: not-from-a-controller
        expression: >-
          {{- include "deskfit.cel.notFromController" . | nindent 10 }}
    {{- $optedIn := dict "key" "deskfit.io/validate" "operator" "In" "values" (list "all") }}
    {{- include "deskfit.registration.entry" (list . "/validate" "all.validate.deskfit.io" $optedIn) | nindent 4 }}
