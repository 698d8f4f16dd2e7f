# A single desktop, which gets a whole card with 24 GB and a video encoder.
# Bare Pods with the same group are kept on different nodes where there is room.
apiVersion: v1
kind: Pod
metadata:
  name: edit-suite
  labels:
    deskfit.io/profile: video
    deskfit.io/group: editors
spec:
  containers:
  - name: desktop
    image: registry.example/video:1.0
