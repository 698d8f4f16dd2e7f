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
  shownBy: [cloud.google.com/gke-]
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
  karpenter: karpenter.k8s.aws
  shownBy: [karpenter.k8s.aws/]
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
  karpenter: eks.amazonaws.com
  shownBy: [eks.amazonaws.com/instance-]
  speltLike: karpenter
  vendor: eks.amazonaws.com/instance-gpu-manufacturer
  model: eks.amazonaws.com/instance-gpu-name
  memory: eks.amazonaws.com/instance-gpu-memory
  memoryUnit: MiB
  count: eks.amazonaws.com/instance-gpu-count
  patterns: ["{lower}"]
  marks:
    vgpu: {eks.amazonaws.com/instance-gpu-count: ["0"]}

# Node groups, which Cluster Autoscaler grows. The administrator sets the label.
- name: eks
  cloud: true
  shownBy: [eks.amazonaws.com/nodegroup, alpha.eksctl.io/]
  model: k8s.amazonaws.com/accelerator
  patterns: ["nvidia-{lower}"]

# Only auto-provisioned nodes name their model.
- name: aks
  cloud: true
  karpenter: karpenter.azure.com
  shownBy: [karpenter.azure.com/]
  vendor: karpenter.azure.com/sku-gpu-manufacturer
  model: karpenter.azure.com/sku-gpu-name
  count: karpenter.azure.com/sku-gpu-count
  present: {kubernetes.azure.com/accelerator: [nvidia], accelerator: [nvidia]}
  patterns: ["{upper}"]
  marks:
    vgpu:
      karpenter.azure.com/sku-name: &fractions
        [Standard_NV6ads_A10_v5, Standard_NV12ads_A10_v5, Standard_NV18ads_A10_v5,
         Standard_NC36ds_xl_RTXPRO6000BSE_v6, Standard_NC72ds_xl_RTXPRO6000BSE_v6]
      node.kubernetes.io/instance-type: *fractions
  fractions:
    Standard_NV6ads_A10_v5: {model: A10, memory: 4}
    Standard_NV12ads_A10_v5: {model: A10, memory: 8}
    Standard_NV18ads_A10_v5: {model: A10, memory: 12}
    Standard_NC36ds_xl_RTXPRO6000BSE_v6: {model: RTX-PRO-6000, memory: 24}
    Standard_NC72ds_xl_RTXPRO6000BSE_v6: {model: RTX-PRO-6000, memory: 48}

- name: ack
  cloud: true
  shownBy: [alibabacloud.com/, ack.aliyun.com]
  speltLike: gfd
  model: aliyun.accelerator/nvidia_name
  memory: aliyun.accelerator/nvidia_mem
  count: aliyun.accelerator/nvidia_count
  patterns: ["NVIDIA-{upper}"]
  marks:
    partitioned: {ack.node.gpu.schedule: [cgpu, core_mem, share, mps, mig]}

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
