apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "deskfit.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  # A replica that is already broken must not hold up a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "deskfit.selector" . | nindent 6 }}
