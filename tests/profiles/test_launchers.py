"""The Pods that run KubeVirt's virtual machines."""

import pytest

from deskfit.model.pods import parse_pod
from tests.support.gpu_oracle import GPU, admitted_nodes, make_node, sample_nodes
from tests.support.injecting import Site, bare_pod, container, gpu_request, said, with_metadata

VGPU, PASSTHROUGH = "nvidia.com/NVIDIA_A10-4Q", "nvidia.com/GA102GL_A10"
NAMES = [VGPU, PASSTHROUGH, "nvidia.com/GRID_T4-2B", "nvidia.com/TU104GL_TESLA_T4", "nvidia.com/GA100_A100_PCIE_40GB"]
NODES = [
    *sample_nodes("gfd-whole"),
    *(make_node(name[11:], {"nvidia.com/gpu.present": "true"}, {name: 4}) for name in NAMES),
]
SITE = Site(NODES)


def launcher(vm="win", labels=None, **limits):
    pod = bare_pod(containers=[container("compute", **limits)])
    pod["metadata"]["ownerReferences"] = [{"kind": "VirtualMachineInstance", "name": vm, "controller": True}]
    return with_metadata(pod, {"kubevirt.io": "virt-launcher", "kubevirt.io/created-by": vm} | (labels or {}))


@pytest.mark.parametrize(
    ("gpu", "fitting"),
    [
        ({"sharing": "vgpu"}, ["NVIDIA_A10-4Q", "GRID_T4-2B"]),
        ({"sharing": "vgpu", "minMemory": "4Gi", "graphics": True}, ["NVIDIA_A10-4Q"]),
        ({"sharing": "vgpu", "models": ["T4"]}, ["GRID_T4-2B"]),
        ({"minMemory": "24Gi"}, ["GA102GL_A10", "GA100_A100_PCIE_40GB"]),
        ({"encoder": True}, ["GA102GL_A10", "TU104GL_TESLA_T4"]),
        ({"models": ["T4", "A100-40GB"]}, ["TU104GL_TESLA_T4", "GA100_A100_PCIE_40GB"]),
    ],
    ids=str,
)
def test_a_vms_device_is_judged_by_its_name(gpu, fitting):
    for name in NAMES:
        pod = launcher(**{name: 1})
        result = SITE.inject(pod, gpu=gpu, resources={"requests": {"cpu": 4}})
        if name[11:] in fitting:
            assert admitted_nodes(NODES, result.pod) == {name[11:]}
            assert result.pod["spec"]["containers"] == pod["spec"]["containers"]
        else:
            assert ("profile-conflict", "error") in said(result), name


def test_a_container_is_never_given_a_vms_device():
    assert gpu_request(Site(NODES[-5:]).inject(gpu={"models": ["A10"]}).pod) == {GPU: "1"}


@pytest.mark.parametrize("resource", [GPU, PASSTHROUGH])
def test_the_launcher_label_is_no_way_round_the_count(resource):
    assert "gives the pod 1" in SITE.inject(launcher(**{resource: 4}), gpu={}).findings[-1].message


def test_a_vm_that_names_no_gpu_is_told_so_unless_the_profile_can_do_without():
    result = SITE.inject(launcher(), gpu={})
    assert (said(result), gpu_request(result.pod)) == ([("profile-conflict", "warning")], {})
    result = SITE.inject(launcher(), gpu={}, fallback={"cpu": True})
    assert (said(result), gpu_request(result.pod)) == ([], {})


def binds(one, other, **ha):
    first, second = (SITE.inject(pod, ha={"level": "zone"} | ha).pod for pod in (one, other))
    shape, labels = parse_pod(first, "studio"), second["metadata"]["labels"]
    repels = any(term.selects("studio", {}, labels) for term in shape.anti_affinity)
    return repels or any(spread.counts(labels) for spread in shape.hard_spreads)


@pytest.mark.parametrize("mode", ["required", "balanced"])
@pytest.mark.parametrize("group", ["workload", "profile"])
def test_ha_never_holds_back_a_migration_and_still_binds_other_vms(mode, group):
    source, target = launcher(), launcher(labels={"kubevirt.io/migrationJobUID": "1"})
    assert not binds(target, source, mode=mode, groupBy=group)
    assert mode == "balanced" or not binds(source, target, mode=mode, groupBy=group)
    assert binds(launcher("other"), source, mode=mode, groupBy=group) == (group == "profile")
