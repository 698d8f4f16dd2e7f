# Indented too far, the node selector would be dropped.
apiVersion: v1
kind: Pod
metadata:
  name: training
  labels:
    deskfit.io/profile: ai-workbench
spec:
  containers:
  - name: desktop
    image: registry.example/ai-workbench:1.0
    nodeSelector:
      topology.kubernetes.io/zone: zone-a
