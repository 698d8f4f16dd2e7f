# A whole --cluster file, for a team with no access to the cluster: 3 to 12 nodes with four L4 cards each.
apiVersion: deskfit.io/v1alpha1
kind: DesktopPool
metadata:
  name: l4
spec:
  labels: {nvidia.com/gpu.product: NVIDIA-L4, nvidia.com/gpu.memory: "23034", nvidia.com/gpu.replicas: "1"}
  taints: [{key: nvidia.com/gpu, value: present, effect: NoSchedule}]
  allocatable: {cpu: 64, memory: 250Gi, nvidia.com/gpu: 4}
  zones: [zone-a, zone-b, zone-c]
  minNodes: 3
  maxNodes: 12
