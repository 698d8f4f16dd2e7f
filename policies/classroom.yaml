# yaml-language-server: $schema=../schemas/desktopprofile.json
# Many desktops on vGPUs, in equal numbers in every zone, and on different nodes where there is room.
apiVersion: deskfit.io/v1alpha1
kind: DesktopProfile
metadata:
  name: classroom
spec:
  gpu:
    sharing: vgpu
    minMemory: 4Gi
    graphics: true
  ha:
    level: zone
    mode: balanced
    groupBy: profile
    preferredLevel: host
  doNotDisrupt: true
  resources:
    requests: {cpu: 2, memory: 6Gi}
    limits: {memory: 8Gi}
