# yaml-language-server: $schema=../schemas/desktopprofile.json
# Editing and grading: a whole card with a video encoder, those with the most encoders first.
apiVersion: deskfit.io/v1alpha1
kind: DesktopProfile
metadata:
  name: video
spec:
  gpu:
    minMemory: 24Gi
    preferredModels: [L40S, L4]
    graphics: true
    encoder: true
  ha:
    level: host
    mode: preferred
  doNotDisrupt: true
  resources:
    requests: {cpu: 6, memory: 24Gi}
    limits: {memory: 48Gi}
