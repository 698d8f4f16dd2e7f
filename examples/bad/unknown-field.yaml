# Indented too far, the node selector would be dropped.
apiVersion: v1
kind: Pod
metadata:
  name: grading
  labels:
    deskfit.io/profile: video
spec:
  containers:
  - name: desktop
    image: registry.example/video:1.0
    nodeSelector:
      topology.kubernetes.io/zone: zone-a
