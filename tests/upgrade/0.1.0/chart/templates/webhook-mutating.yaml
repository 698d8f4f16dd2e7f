apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "deskfit.registration.metadata" . | nindent 2 }}
webhooks:
  # The only entry that fails closed: a desktop that was created without its GPU cannot be repaired.
  - name: mutate.deskfit.io
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: deskfit.io/profile, operator: Exists}
    {{- include "deskfit.registration.entry" (list . "/mutate") | nindent 4 }}

  # Lets a bare Pod's manifest be applied again, although it lacks what was injected.
  - name: update.mutate.deskfit.io
    failurePolicy: Ignore
    reinvocationPolicy: Never
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
    objectSelector:
      matchExpressions:
        - {key: deskfit.io/profile, operator: Exists}
    matchConditions:
      - name: changed
        expression: >-
          {{- include "deskfit.cel.changed" . | nindent 10 }}
    {{- include "deskfit.registration.entry" (list . "/mutate") | nindent 4 }}
