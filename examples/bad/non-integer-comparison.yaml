# Gt compares whole numbers. The API server accepts 16GB, and the scheduler then matches no node.
apiVersion: v1
kind: Pod
metadata:
  name: viewer
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
        - matchExpressions:
          - key: nvidia.com/gpu.memory
            operator: Gt
            values: [16GB]
  containers:
  - name: desktop
    image: registry.example/viewer:1.0
