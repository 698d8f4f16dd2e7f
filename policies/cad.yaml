# yaml-language-server: $schema=../schemas/desktopprofile.json
# CAD and 3D modelling on a whole card. No two replicas share a zone, so a zone outage costs one desktop.
# With more replicas than zones, use cad-host.
apiVersion: deskfit.io/v1alpha1
kind: DesktopProfile
metadata:
  name: cad
spec:
  gpu:
    minMemory: 24Gi
    graphics: true
  ha:
    level: zone
  doNotDisrupt: true
  resources:
    requests: {cpu: 4, memory: 16Gi}
    limits: {memory: 32Gi}
