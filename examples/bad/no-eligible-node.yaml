# The fleet has no zone-d.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  labels:
    deskfit.io/profile: ai-workbench
spec:
  nodeSelector:
    topology.kubernetes.io/zone: zone-d
  containers:
  - name: desktop
    image: registry.example/ai-workbench:1.0
