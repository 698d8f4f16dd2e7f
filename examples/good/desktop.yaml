# One label is all that a desktop needs: this one gets a whole card with 24 GB and a video encoder.
apiVersion: v1
kind: Pod
metadata:
  name: edit-suite
  labels:
    deskfit.io/profile: video
spec:
  containers:
  - name: desktop
    image: registry.example/video:1.0
