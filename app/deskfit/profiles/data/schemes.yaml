# How each platform labels its GPU nodes. docs/platforms.md explains the fields, and how the settings add a scheme.
# Where a node has the labels of several, the first that names a model is believed; every mark counts.
- name: gfd
  model: nvidia.com/gpu.product
  memory: nvidia.com/gpu.memory
  memoryUnit: MiB
  count: nvidia.com/gpu.count
  replicas: nvidia.com/gpu.replicas
  # The older name comes first: every release writes it.
  driver: [nvidia.com/cuda.driver.major, nvidia.com/cuda.driver-version.major]
  present: {nvidia.com/gpu.present: ["true"]}
  patterns: ["NVIDIA-{upper}"]
  marks:
    time-slicing: {nvidia.com/gpu.sharing-strategy: [time-slicing]}
    mps: {nvidia.com/gpu.sharing-strategy: [mps]}
    mig: {nvidia.com/gpu.slices.gi: []}
    vgpu: {nvidia.com/vgpu.present: ["true"]}
    partitioned: {nvidia.com/gpu.replicas: ["0"]}

- name: gke
  cloud: true
  model: cloud.google.com/gke-accelerator
  replicas: cloud.google.com/gke-max-shared-clients-per-gpu
  migProfile: cloud.google.com/gke-gpu-partition-size
  patterns: ["nvidia-{lower}"]
  marks:
    time-slicing: {cloud.google.com/gke-gpu-sharing-strategy: [time-sharing]}
    mps: {cloud.google.com/gke-gpu-sharing-strategy: [mps]}
    mig: {cloud.google.com/gke-gpu-partition-size: []}

- name: karpenter
  cloud: true
  vendors: [nvidia, amd]
  vendor: karpenter.k8s.aws/instance-gpu-manufacturer
  model: karpenter.k8s.aws/instance-gpu-name
  memory: karpenter.k8s.aws/instance-gpu-memory
  memoryUnit: MiB
  count: karpenter.k8s.aws/instance-gpu-count
  patterns: ["{lower}"]
  marks:
    # A fractional instance type names the whole card.
    vgpu: {karpenter.k8s.aws/instance-gpu-count: ["0"]}

- name: eks-auto
  cloud: true
  speltLike: karpenter
  vendor: eks.amazonaws.com/instance-gpu-manufacturer
  model: eks.amazonaws.com/instance-gpu-name
  memory: eks.amazonaws.com/instance-gpu-memory
  memoryUnit: MiB
  count: eks.amazonaws.com/instance-gpu-count
  patterns: ["{lower}"]
  marks:
    vgpu: {eks.amazonaws.com/instance-gpu-count: ["0"]}

# Only auto-provisioned nodes name their model.
- name: aks
  cloud: true
  vendor: karpenter.azure.com/sku-gpu-manufacturer
  model: karpenter.azure.com/sku-gpu-name
  count: karpenter.azure.com/sku-gpu-count
  present: {kubernetes.azure.com/accelerator: [nvidia], accelerator: [nvidia]}
  patterns: ["{upper}"]

- name: amd
  vendors: [amd]
  model: amd.com/gpu.product-name
  memory: amd.com/gpu.vram
  memoryUnit: GiB
  memorySuffix: G
  patterns: ["AMD_Instinct_{upper}", "AMD_Radeon_{upper}"]
  marks:
    partitioned:
      amd.com/gpu.compute-memory-partition: [dpx_nps1, dpx_nps2, tpx_nps1, qpx_nps1, qpx_nps4, cpx_nps1, cpx_nps4]

- name: amd-legacy
  vendors: [amd]
  speltLike: amd
  valueInKey: true
  model: beta.amd.com/gpu.product-name
  memory: beta.amd.com/gpu.vram
  memoryUnit: GiB
  memorySuffix: G
  patterns: ["AMD_Instinct_{upper}", "AMD_Radeon_{upper}"]
