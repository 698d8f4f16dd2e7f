# yaml-language-server: $schema=../schemas/desktopprofile.json
# The same as cad, but with one replica a node instead of one a zone.
apiVersion: deskfit.io/v1alpha1
kind: DesktopProfile
metadata:
  name: cad-host
spec:
  gpu:
    minMemory: 24Gi
    graphics: true
  ha:
    level: host
  doNotDisrupt: true
  resources:
    requests: {cpu: 4, memory: 16Gi}
    limits: {memory: 32Gi}
