# yaml-language-server: $schema=../schemas/desktopprofile.json
# Notebooks and small training runs on the smallest MIG slice with 10 GB. The hardware enforces that share.
apiVersion: deskfit.io/v1alpha1
kind: DesktopProfile
metadata:
  name: ai-workbench
spec:
  gpu:
    sharing: mig
    minMemory: 10Gi
  doNotDisrupt: true
  resources:
    requests: {cpu: 2, memory: 16Gi}
    limits: {memory: 32Gi}
