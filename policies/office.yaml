# yaml-language-server: $schema=../schemas/desktopprofile.json
# Browser, mail and documents: several desktops take turns on one small card.
apiVersion: deskfit.io/v1alpha1
kind: DesktopProfile
metadata:
  name: office
spec:
  gpu:
    sharing: time-slicing
    models: [T4, A16, L4, A10, A10G, L40S]
    graphics: true
    encoder: true
  ha:
    level: host
    mode: preferred
  doNotDisrupt: true
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {memory: 8Gi}
