# A slip in the name of the profile.
apiVersion: v1
kind: Pod
metadata:
  name: reception
  labels:
    deskfit.io/profile: ofice
spec:
  containers:
  - name: desktop
    image: registry.example/office:1.0
