# The GPU catalogue. docs/platforms.md explains the fields, and how the settings add to it.
# A MIG profile's size is the one in its name. vgpu holds the beginnings of the card's vGPU names.
- {name: P4, memory: 8, spellings: {gfd: [Tesla-P4], gke: [nvidia-tesla-p4]}}
- {name: P100, memory: 16, spellings: {gfd: [Tesla-P100-PCIE-16GB], gke: [nvidia-tesla-p100], eks: [nvidia-tesla-p100]}}
- name: T4
  memory: 16
  vgpu: [GRID-T4]
  spellings: {gfd: [Tesla-T4], gke: [nvidia-tesla-t4], karpenter: [t4], eks: [nvidia-tesla-t4, nvidia-t4], aks: [T4]}
- {name: T4G, memory: 16, spellings: {gfd: [NVIDIA-T4G], karpenter: [t4g], eks: [nvidia-t4g]}}
- name: V100-16GB
  family: V100
  memory: 16
  spellings:
    gfd: [Tesla-V100-SXM2-16GB, Tesla-V100-PCIE-16GB]
    gke: [nvidia-tesla-v100]
    karpenter: [v100]
    eks: [nvidia-tesla-v100]
    aks: [V100]
- name: V100-32GB
  family: V100
  memory: 32
  spellings:
    gfd: [Tesla-V100-SXM2-32GB, Tesla-V100-PCIE-32GB, Tesla-V100S-PCIE-32GB]
    karpenter: [v100]
    eks: [nvidia-tesla-v100]
    aks: [V100]
- {name: A2, memory: 16, vgpu: [NVIDIA-A2], spellings: {gfd: [NVIDIA-A2]}}
- {name: A16, memory: 16, vgpu: [NVIDIA-A16], spellings: {gfd: [NVIDIA-A16]}}
- {name: RTX-A4000, aliases: [A4000], memory: 16, spellings: {gfd: [NVIDIA-RTX-A4000]}}
- {name: RTX-2000-Ada, memory: 16, spellings: {gfd: [NVIDIA-RTX-2000-Ada-Generation]}}
- {name: RTX-PRO-2000, aliases: [RTX-PRO-2000-Blackwell], memory: 16, spellings: {gfd: [NVIDIA-RTX-PRO-2000-Blackwell]}}
- {name: RTX-A4500, aliases: [A4500], memory: 20, spellings: {gfd: [NVIDIA-RTX-A4500]}}
- {name: A10M, memory: 20, vgpu: [NVIDIA-A10M], spellings: {gfd: [NVIDIA-A10M]}}
- {name: RTX-4000-Ada, memory: 20, spellings: {gfd: [NVIDIA-RTX-4000-Ada-Generation]}}
- {name: A10, memory: 24, vgpu: [NVIDIA-A10], spellings: {gfd: [NVIDIA-A10], aks: [A10]}}
- {name: A10G, memory: 24, vgpu: [NVIDIA-A10G], spellings: {gfd: [NVIDIA-A10G], karpenter: [a10g], eks: [nvidia-a10g]}}
- {name: L2, memory: 24, vgpu: [NVIDIA-L2], spellings: {gfd: [NVIDIA-L2]}}
- name: L4
  memory: 24
  vgpu: [NVIDIA-L4]
  spellings: {gfd: [NVIDIA-L4], gke: [nvidia-l4], karpenter: [l4], eks: [nvidia-l4]}
- {name: RTX-PRO-4000, aliases: [RTX-PRO-4000-Blackwell], memory: 24, spellings: {gfd: [NVIDIA-RTX-PRO-4000-Blackwell]}}
- {name: RTX-A5000, aliases: [A5000], memory: 24, vgpu: [NVIDIA-RTXA5000], spellings: {gfd: [NVIDIA-RTX-A5000]}}
- {name: RTX-A5500, aliases: [A5500], memory: 24, vgpu: [NVIDIA-RTXA5500], spellings: {gfd: [NVIDIA-RTX-A5500]}}
- {name: RTX-4500-Ada, memory: 24, spellings: {gfd: [NVIDIA-RTX-4500-Ada-Generation]}}
- {name: Quadro-RTX-6000, memory: 24, spellings: {gfd: [Quadro-RTX-6000]}}
- {name: RTX-4090, memory: 24, spellings: {gfd: [NVIDIA-GeForce-RTX-4090]}}
- name: RTX-PRO-4500
  aliases: [RTX-PRO-4500-Blackwell]
  memory: 32
  mig: [1g.16gb, 1g.16gb.gfx, 1g.16gb-me, 1g.16gb.me.all, 2g.32gb, 2g.32gb.gfx]
  spellings:
    gfd: [NVIDIA-RTX-PRO-4500-Blackwell, NVIDIA-RTX-PRO-4500-Blackwell-Server-Edition]
    karpenter: [rtx-pro-4500]
- {name: RTX-5000-Ada, memory: 32, spellings: {gfd: [NVIDIA-RTX-5000-Ada-Generation]}}
- {name: L20, memory: 48, vgpu: [NVIDIA-L20], spellings: {gfd: [NVIDIA-L20]}}
- {name: RTX-5880-Ada, memory: 48, spellings: {gfd: [NVIDIA-RTX-5880-Ada-Generation]}}
- {name: A40, memory: 48, vgpu: [NVIDIA-A40], spellings: {gfd: [NVIDIA-A40]}}
- {name: L40, memory: 48, vgpu: [NVIDIA-L40], spellings: {gfd: [NVIDIA-L40]}}
- {name: L40S, memory: 48, vgpu: [NVIDIA-L40S], spellings: {gfd: [NVIDIA-L40S], karpenter: [l40s], eks: [nvidia-l40s]}}
- {name: RTX-A6000, aliases: [A6000], memory: 48, vgpu: [NVIDIA-RTXA6000], spellings: {gfd: [NVIDIA-RTX-A6000]}}
- {name: RTX-6000-Ada, memory: 48, vgpu: [NVIDIA-RTX6000-Ada], spellings: {gfd: [NVIDIA-RTX-6000-Ada-Generation]}}
- {name: Quadro-RTX-8000, memory: 48, spellings: {gfd: [Quadro-RTX-8000]}}
- {name: RTX-PRO-5000, aliases: [RTX-PRO-5000-Blackwell], memory: 48, spellings: {gfd: [NVIDIA-RTX-PRO-5000-Blackwell]}}
- {name: RTX-6000D, memory: 84, spellings: {gfd: [NVIDIA-RTX-6000D]}}
- name: RTX-PRO-6000
  aliases: [RTX-PRO-6000-Blackwell]
  memory: 96
  mig: [1g.24gb, 1g.24gb.gfx, 1g.24gb-me, 1g.24gb.me.all, 2g.48gb, 2g.48gb.gfx, 2g.48gb-me, 2g.48gb.me.all,
        4g.96gb, 4g.96gb.gfx]
  vgpu: [NVIDIA-RTX-Pro-6000-Blackwell-DC]
  spellings:
    gfd:
      - NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition
      - NVIDIA-RTX-PRO-6000-Blackwell-Workstation-Edition
      - NVIDIA-RTX-PRO-6000-Blackwell-Max-Q-Workstation-Edition
    gke: [nvidia-rtx-pro-6000, nvidia-rtx-pro-6000-vws]
    karpenter: [rtx-pro-server-6000]
    aks: [RTXPRO6000BSE]

# Compute cards: no video encoder, and too little graphics hardware for a desktop.
- name: A30
  memory: 24
  graphics: false
  encoder: false
  mig: [1g.6gb, 1g.6gb.me, 2g.12gb, 2g.12gb.me, 4g.24gb]
  vgpu: [NVIDIA-A30]
  spellings: {gfd: [NVIDIA-A30]}
- name: A100-40GB
  family: A100
  memory: 40
  graphics: false
  encoder: false
  mig: &forty [1g.5gb, 1g.5gb.me, 1g.10gb, 2g.10gb, 3g.20gb, 4g.20gb, 7g.40gb]
  vgpu: [GRID-A100, GRID-A100X]
  spellings:
    gfd: [NVIDIA-A100-SXM4-40GB, NVIDIA-A100-PCIE-40GB, A100-SXM4-40GB, A100-PCIE-40GB, NVIDIA-A100-PG509-200]
    gke: [nvidia-tesla-a100]
    karpenter: [a100]
    eks: [nvidia-tesla-a100, nvidia-a100]
    aks: [A100]
- name: A100-80GB
  family: A100
  memory: 80
  graphics: false
  encoder: false
  mig: &eighty [1g.10gb, 1g.10gb.me, 1g.20gb, 2g.20gb, 3g.40gb, 4g.40gb, 7g.80gb]
  vgpu: [GRID-A100D, GRID-A100DX]
  spellings:
    gfd: [NVIDIA-A100-SXM4-80GB, NVIDIA-A100-80GB-PCIe]
    gke: [nvidia-a100-80gb]
    karpenter: [a100]
    eks: [nvidia-tesla-a100, nvidia-a100]
    aks: [A100]
- name: A800-40GB
  family: A800
  memory: 40
  graphics: false
  encoder: false
  mig: *forty
  spellings: {gfd: [NVIDIA-A800-40GB-Active, NVIDIA-A800-SXM4-40GB]}
- name: A800-80GB
  family: A800
  memory: 80
  graphics: false
  encoder: false
  mig: *eighty
  spellings: {gfd: [NVIDIA-A800-SXM4-80GB, NVIDIA-A800-80GB-PCIe, NVIDIA-A800-80GB-PCIe-LC]}
- name: H100-80GB
  family: H100
  memory: 80
  graphics: false
  encoder: false
  mig: *eighty
  vgpu: [NVIDIA-H100, NVIDIA-H100XM]
  spellings:
    gfd: [NVIDIA-H100-80GB-HBM3, NVIDIA-H100-PCIe, NVIDIA-H100]
    gke: [nvidia-h100-80gb, nvidia-h100-mega-80gb]
    karpenter: [h100]
    eks: [nvidia-h100]
    aks: [H100]
- name: H100-NVL
  family: H100
  memory: 94
  graphics: false
  encoder: false
  mig: &nvl [1g.12gb, 1g.12gb.me, 1g.24gb, 2g.24gb, 3g.47gb, 4g.47gb, 7g.94gb]
  vgpu: [NVIDIA-H100L]
  spellings: {gfd: [NVIDIA-H100-NVL], aks: [H100]}
- name: H800-80GB
  family: H800
  memory: 80
  graphics: false
  encoder: false
  mig: *eighty
  spellings: {gfd: [NVIDIA-H800, NVIDIA-H800-PCIe]}
- name: H800-NVL
  family: H800
  memory: 94
  graphics: false
  encoder: false
  mig: *nvl
  spellings: {gfd: [NVIDIA-H800-NVL]}
- name: H20-96GB
  family: H20
  memory: 96
  graphics: false
  encoder: false
  mig: [1g.12gb, 1g.12gb.me, 1g.24gb, 2g.24gb, 3g.48gb, 4g.48gb, 7g.96gb]
  spellings: {gfd: [NVIDIA-H20, NVIDIA-H20-NVL16]}
- name: H20-3e
  family: H20
  memory: 141
  graphics: false
  encoder: false
  mig: &h200 [1g.18gb, 1g.18gb.me, 1g.35gb, 2g.35gb, 3g.71gb, 4g.71gb, 7g.141gb]
  spellings: {gfd: [NVIDIA-H20-3e]}
- name: H200
  memory: 141
  graphics: false
  encoder: false
  mig: *h200
  vgpu: [NVIDIA-H200, NVIDIA-H200X]
  spellings: {gfd: [NVIDIA-H200, NVIDIA-H200-NVL], gke: [nvidia-h200-141gb], karpenter: [h200], aks: [H200]}
- name: B200
  memory: 180
  graphics: false
  encoder: false
  mig: [1g.23gb, 1g.23gb.me, 1g.45gb, 2g.45gb, 3g.90gb, 4g.90gb, 7g.180gb]
  vgpu: [NVIDIA-B200X]
  spellings: {gfd: [NVIDIA-B200], gke: [nvidia-b200], karpenter: [b200]}
- name: GB200
  memory: 186
  graphics: false
  encoder: false
  mig: [1g.23gb, 1g.24gb, 1g.47gb, 2g.47gb, 3g.93gb, 3g.95gb, 4g.93gb, 4g.95gb, 7g.186gb, 7g.189gb]
  spellings: {gfd: [NVIDIA-GB200], gke: [nvidia-gb200]}
- name: B300
  memory: 268
  graphics: false
  encoder: false
  mig: [1g.34gb, 1g.67gb, 2g.67gb, 3g.135gb, 4g.135gb, 7g.269gb]
  spellings: {gfd: [NVIDIA-B300-SXM6-AC], karpenter: [b300]}
- name: GB300
  memory: 278
  graphics: false
  encoder: false
  mig: [1g.35gb, 1g.70gb, 2g.70gb, 3g.139gb, 4g.139gb, 7g.278gb]
  spellings: {gfd: [NVIDIA-GB300], gke: [nvidia-gb300]}
- {name: A100-64GB, family: A100, memory: 64, graphics: false, encoder: false, spellings: {gfd: [NVIDIA-A100-SXM-64GB]}}
- {name: AX800, memory: 80, graphics: false, encoder: false, spellings: {gfd: [NVIDIA-AX800]}}
- {name: PG506-232, memory: 96, graphics: false, encoder: false, spellings: {gfd: [NVIDIA-PG506-232]}}
- {name: PG509-210, memory: 80, graphics: false, encoder: false, spellings: {gfd: [NVIDIA-PG509-210]}}
# The 120 and 480 GB in a GH200's name are its CPU's memory.
- name: GH200-96GB
  family: GH200
  memory: 96
  graphics: false
  encoder: false
  mig: [1g.12gb, 1g.12gb.me, 1g.24gb, 2g.24gb, 3g.48gb, 4g.48gb, 7g.96gb]
  spellings: {gfd: [NVIDIA-GH200-120GB, NVIDIA-GH200-480GB]}
- name: GH200-144GB
  family: GH200
  memory: 144
  graphics: false
  encoder: false
  mig: [1g.18gb, 1g.18gb.me, 1g.36gb, 2g.36gb, 3g.72gb, 4g.72gb, 7g.144gb]
  spellings: {gfd: [NVIDIA-GH200-144G-HBM3e]}

- {name: PRO-V520, aliases: [V520], vendor: amd, memory: 8, spellings: {karpenter: [radeon-pro-v520]}}
- {name: PRO-W7800, aliases: [W7800], vendor: amd, memory: 32, spellings: {amd: [AMD_Radeon_PRO_W7800]}}
- {name: PRO-W7900, aliases: [W7900], vendor: amd, memory: 48, spellings: {amd: [AMD_Radeon_PRO_W7900]}}
- {name: MI25, vendor: amd, memory: 16, graphics: false, encoder: false, spellings: {amd: [Radeon_Instinct_MI25]}}
- {name: MI210, vendor: amd, memory: 64, graphics: false, encoder: false, spellings: {amd: [AMD_Instinct_MI210]}}
# One board shows as two devices of 64 GB.
- name: MI250
  aliases: [MI250X, MI250X-MI250]
  vendor: amd
  memory: 64
  graphics: false
  encoder: false
  spellings: {amd: [AMD_Instinct_MI250, AMD_Instinct_MI250X]}
- name: MI300X
  vendor: amd
  memory: 192
  graphics: false
  encoder: false
  spellings: {amd: [AMD_Instinct_MI300X_OAM, AMD_Instinct_MI300X_VF, AMD_Instinct_MI300X]}
