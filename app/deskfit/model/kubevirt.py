"""KubeVirt's virtual machines, as the launcher Pod that each one gets.

The Pod made here holds only what none of KubeVirt's settings can take away, so the real one asks for at least as much.
A machine that it shows to be impossible is impossible under every setting.
"""

from collections.abc import Collection, Iterator
from math import prod
from typing import Any

from deskfit.model.adapters import PodIdentity, UsualAmounts, WorkloadAdapter
from deskfit.model.fields import (
    MAX_ITEMS,
    MAX_RULES,
    Json,
    Path,
    descend,
    each_map,
    get_bool,
    get_int,
    get_map,
    get_str,
    only,
)
from deskfit.model.pod_info import Owner
from deskfit.model.resources import format_units, get_quantities, to_units
from deskfit.model.selectors import Selector

INSTANCE = "VirtualMachineInstance"
POOL = "VirtualMachinePool"
POOL_REVISION = "kubevirt.io/vm-pool-revision-name"  # a launcher's label: its pool's name, a hyphen and a number
MAKERS_OF_MACHINES = ("VirtualMachineInstanceReplicaSet",)  # these have no adapter
CONTAINER = "compute"
SCHEDULABLE = "kubevirt.io/schedulable"
# These have the same name and form in an instance's spec as in its Pod's.
_COPIED = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "priorityClassName",
    "schedulerName",
    "resourceClaims",
)
# With KubeVirt's default settings.
KVM = "devices.kubevirt.io/kvm"
_CPU_ALLOCATION_RATIO = 10
_MIB = 2**20
_SIDECAR = {"cpu": 15, "memory": 58 * _MIB}  # at most: the console's, and each container disk's
_MACHINE_TYPE = "machine-type.node.kubevirt.io/"
_CPU_MANAGER = "kubevirt.io/cpumanager"
_NOT_RUNNING = ("Halted", "Manual")


class InstanceAdapter(WorkloadAdapter):
    """A VirtualMachineInstance."""

    template_path: tuple[str, ...] = ()
    is_virtual_machine = derives_template = True

    def template(self, obj: Json) -> Json:
        at = (*self.template_path, "spec")
        spec = descend(obj, *at)
        pod = {field: spec[field] for field in _COPIED if spec.get(field) is not None}
        pod["containers"] = [{"name": CONTAINER, "resources": _resources(spec, at)}]
        if volumes := list(_volumes(spec, at)):
            pod["volumes"] = volumes
        return {"metadata": descend(obj, *self.template_path, "metadata"), "spec": pod}

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        return 1, None

    def selector(self, obj: Json) -> Selector | None:
        return None

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        spec = descend(obj, *self.template_path, "spec")
        hostname = get_str(spec, "hostname", (*self.template_path, "spec"), name.partition(".")[0][:63])
        labels = {
            "kubevirt.io": "virt-launcher",
            "kubevirt.io/created-by": f"{name[:40]}-{revision}",  # stands in for the instance's UID
            "vm.kubevirt.io/name": hostname,
            "vmi.kubevirt.io/id": name[:63],
        }
        return PodIdentity(f"virt-launcher-{hostname}", labels, Owner(INSTANCE, name))

    def pod_owners(self, kind: str, name: str, replicas: int) -> list[Owner]:
        return [Owner(INSTANCE, name)]

    def own_path(self, obj: Json, path: Path) -> Path:
        at = (*self.template_path, "spec")
        if path[: len(at) + 1] != (*at, "containers"):
            return path
        domain = descend(obj, *at, "domain")
        devices: list[Path] = [
            ("devices", name) for name in ("gpus", "hostDevices") if descend(domain, "devices").get(name)
        ]
        amounts: list[Path] = [("resources",)] if domain.get("resources") else []
        if "/" in str(path[-1]):  # the name of a device
            fields = devices[:1]
        else:
            fields = amounts if path[-1] in ("cpu", "memory") else devices + amounts
        return (*at, "domain", *(fields[0] if len(fields) == 1 else ()))

    def provided_claims(self, obj: Json) -> set[str]:
        at = (*self.template_path, "spec")
        volumes = each_map(descend(obj, *at), "volumes", at)
        return {get_str(get_map(volume, "dataVolume", where), "name", where) for volume, where in volumes}

    def awaited_labels(self, obj: Json, published: Collection[str]) -> dict[str, str]:
        at = (*self.template_path, "spec", "domain")
        cpu, in_cpu, labels = descend(obj, *at, "cpu"), (*at, "cpu"), [SCHEDULABLE]
        if get_bool(cpu, "dedicatedCpuPlacement", in_cpu):  # older versions have the label without its prefix
            labels.append("cpumanager" if "cpumanager" in published and _CPU_MANAGER not in published else _CPU_MANAGER)
        machine_type = get_str(descend(obj, *at, "machine"), "type", (*at, "machine"))
        if machine_type and any(key.startswith(_MACHINE_TYPE) for key in published):
            labels.append(_MACHINE_TYPE + machine_type)
        if (model := get_str(cpu, "model", in_cpu)) not in ("", "host-model", "host-passthrough"):
            labels.append(f"cpu-model.node.kubevirt.io/{model}")
            for feature, where in each_map(cpu, "features", in_cpu):
                if get_str(feature, "policy", where, "require") == "require":
                    labels.append(f"cpu-feature.node.kubevirt.io/{get_str(feature, 'name', where)}")
        return dict.fromkeys(labels[:MAX_RULES], "true")

    def usual_amounts(self, obj: Json) -> UsualAmounts:
        at = (*self.template_path, "spec")
        spec, domain, in_domain = descend(obj, *at), descend(obj, *at, "domain"), (*at, "domain")
        asked, ceilings = _written(domain, in_domain)
        cpu, in_cpu = get_map(domain, "cpu", in_domain), (*in_domain, "cpu")
        memory = to_units("memory", asked.get("memory") or _guest_memory(domain, in_domain))
        cpus = _virtual_cpus(cpu, in_cpu) or -(-ceilings.get("cpu", asked.get("cpu", 1)) // 1000) or 1
        threads = get_int(descend(domain, "ioThreads"), "supplementalPoolThreadCount", (*in_domain, "ioThreads"), 0)
        pinned = _pinned_cpus(cpu, in_cpu)
        is_guaranteed = bool(cpu.get("dedicatedCpuPlacement") or {"cpu", "memory"} <= ceilings.keys())
        has_preference = bool(descend(obj, *self.template_path[:-1], "preference"))
        overhead = _overhead(spec, memory, cpus, is_guaranteed=is_guaranteed, may_have_tpm=has_preference)
        requests = {
            "cpu": (pinned + threads) * 1000
            if pinned
            else asked.get("cpu") or (cpus + threads) * 1000 // _CPU_ALLOCATION_RATIO,
            "memory": memory + overhead,
        }
        if page_size := _page_size(domain, in_domain):
            in_pages = min(memory, to_units("memory", _guest_memory(domain, in_domain)) or memory)
            requests |= {f"hugepages-{page_size}": in_pages, "memory": memory - in_pages + overhead}
        # Under a quota on limits, KubeVirt sets those that the machine lacks.
        own_limit = to_units("memory", ceilings.get("memory", 0)) + overhead if "memory" in ceilings else 0
        limits = {
            "cpu": max(ceilings.get("cpu", cpus * 1000), requests["cpu"]),
            "memory": own_limit or requests["memory"] * (1 if pinned else 2),
        }
        sidecars = 1 + sum("containerDisk" in volume for volume, _ in each_map(spec, "volumes", at))
        for amounts in (requests, limits):
            amounts |= {name: amounts[name] + sidecars * each for name, each in _SIDECAR.items()}
        return UsualAmounts(requests | {KVM: 1}, limits, has_memory_limit=bool(own_limit or pinned))


class MachineAdapter(InstanceAdapter):
    """A VirtualMachine. A changed template takes effect at the next start, so nothing rolls."""

    template_path: tuple[str, ...] = ("spec", "template")

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        spec, at = self.settings(obj)
        strategy = get_str(spec, "runStrategy", at)
        return int(strategy not in _NOT_RUNNING if strategy else get_bool(spec, "running", at)), None

    def unmodelled(self, obj: Json) -> Iterator[tuple[Path, str]]:
        spec, at = self.settings(obj)
        if get_map(spec, "instancetype", at):
            yield (*at, "instancetype"), "its instance type, which gives it CPUs, memory and GPUs, is not in the view"


class PoolAdapter(MachineAdapter):
    """A VirtualMachinePool. Its machines are named by their number, and count as one group for HA."""

    template_path = ("spec", "virtualMachineTemplate", "spec", "template")

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        machines = get_int(descend(obj, "spec"), "replicas", ("spec",), 1)
        return (machines, ("spec", "replicas")) if super().replicas(obj)[0] else (0, None)

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        first = super().pod_identity(obj, f"{name}-0", revision)
        return PodIdentity(first.name, first.labels | {POOL_REVISION: f"{name}-1"}, Owner(POOL, name))

    def pod_owners(self, kind: str, name: str, replicas: int) -> list[Owner]:
        return [Owner(INSTANCE, f"{name}-{number}") for number in range(min(replicas, MAX_ITEMS))]


def parse_instance_type(obj: Json) -> Json:
    """Returns what an instance type puts into a machine, in the form of an instance's spec."""
    spec, at = get_map(obj, "spec", ()), ("spec",)
    cpu, memory = get_map(spec, "cpu", at), get_map(spec, "memory", at)
    topology = {
        "sockets": get_int(cpu, "guest", (*at, "cpu"), 1),
        "dedicatedCpuPlacement": cpu.get("dedicatedCPUPlacement"),
    }
    domain = {
        "cpu": topology | only(cpu, ("model", "isolateEmulatorThread")),
        "memory": only(memory, ("guest", "hugepages")),
        "devices": only(spec, ("gpus", "hostDevices")),
    }
    if overcommit := get_int(memory, "overcommitPercent", (*at, "memory"), 0):
        domain["resources"] = {
            "requests": _formatted({"memory": _guest_memory(domain, at) * (100 - overcommit) // 100})
        }
    _resources({"domain": domain}, at)  # for its checks of types
    return {"domain": domain} | only(spec, ("nodeSelector", "schedulerName"))


def with_instance_type(obj: Json, at: tuple[str, ...], instance_type: Json) -> Json:
    """Returns a machine, whose spec is at `at`, with an instance type written out in place of the reference."""
    written: Json = {"instancetype": None, "template": {"spec": instance_type}}
    for key in reversed(at):
        written = {key: written}
    expanded: Json = _merged(obj, written)
    return expanded


def _merged(own: Any, added: Any) -> Any:
    if not (isinstance(own, dict) and isinstance(added, dict)):
        return added
    return own | {key: _merged(own.get(key), value) for key, value in added.items()}


def cannot_migrate(machine: Json, at: tuple[str, ...]) -> bool:
    """Whether a machine, whose instance's spec is at `at`, refuses eviction: it must migrate, and cannot."""
    spec, conditions = descend(machine, *at), each_map(descend(machine, "status"), "conditions", ("status",))
    stated = next((one.get("status") for one, _ in conditions if one.get("type") == "LiveMigratable"), None)
    has_devices = any(descend(spec, "domain", "devices").get(field) for field in ("gpus", "hostDevices"))
    return spec.get("evictionStrategy") == "LiveMigrate" and (stated == "False" if stated else has_devices)


def _resources(spec: Json, at: Path) -> Json:
    domain, at = get_map(spec, "domain", at), (*at, "domain")
    # Without a request or a limit, the share of the guest's CPUs and memory is a setting.
    requests, limits = _written(domain, at)
    if pinned := _pinned_cpus(get_map(domain, "cpu", at), (*at, "cpu")):
        requests["cpu"] = limits["cpu"] = pinned * 1000
    requests.setdefault("cpu", 1)  # it always has a request, so it is never BestEffort
    if (page_size := _page_size(domain, at)) and requests.get("memory"):
        in_pages = min(requests["memory"], _guest_memory(domain, at) or requests["memory"])
        requests[f"hugepages-{page_size}"] = limits[f"hugepages-{page_size}"] = in_pages
        requests["memory"] -= in_pages
        if "memory" in limits:
            limits["memory"] = max(limits["memory"] - in_pages, requests["memory"])
    devices: dict[str, int] = {}
    claims = []
    for field in ("gpus", "hostDevices"):
        for device, where in each_map(get_map(domain, "devices", at), field, (*at, "devices")):
            if claim := get_str(device, "claimName", where):
                claims.append({"name": claim})
            elif name := get_str(device, "deviceName", where):
                devices[name] = devices.get(name, 0) + 1000
    amounts = {"requests": _formatted(devices | requests), "limits": _formatted(devices | limits), "claims": claims}
    return {key: value for key, value in amounts.items() if value}


def _written(domain: Json, at: Path) -> tuple[dict[str, int], dict[str, int]]:
    """The domain's requests and limits, in thousandths. A missing request defaults to the limit."""
    resources, at = get_map(domain, "resources", at), (*at, "resources")
    limits = get_quantities(resources, "limits", at)
    return limits | get_quantities(resources, "requests", at), limits


def _overhead(spec: Json, memory: int, cpus: int, *, is_guaranteed: bool, may_have_tpm: bool) -> int:
    """Estimates the memory overhead in bytes, from above."""
    domain, devices = descend(spec, "domain"), descend(spec, "domain", "devices")
    if descend(domain, "resources").get("overcommitGuestOverhead"):
        return 0
    mebibytes = 281 + 8 * cpus  # the launcher's processes and the video memory
    mebibytes += 1024 if devices.get("gpus") or devices.get("hostDevices") else 0  # which VFIO locks
    mebibytes += 100 * is_guaranteed + 53 * (may_have_tpm or "tpm" in devices)
    mebibytes += 120 if spec.get("readinessProbe") or spec.get("livenessProbe") else 0
    return (mebibytes + memory // 512 // _MIB) * _MIB  # and page tables


def _guest_memory(domain: Json, at: Path) -> int:
    return get_quantities({"memory": {"guest": get_map(domain, "memory", at).get("guest")}}, "memory", at)["guest"]


def _page_size(domain: Json, at: Path) -> str:
    return get_str(descend(domain, "memory", "hugepages", at=at), "pageSize", (*at, "memory", "hugepages"))


def _virtual_cpus(cpu: Json, at: Path) -> int:
    """The number of virtual CPUs: sockets times cores times threads. 0 if none of these is set."""
    counts = [count for field in ("sockets", "cores", "threads") if (count := get_int(cpu, field, at, 0))]
    return prod(counts) if counts else 0


def _pinned_cpus(cpu: Json, at: Path) -> int:
    count = _virtual_cpus(cpu, at) if get_bool(cpu, "dedicatedCpuPlacement", at) else 0
    return count and count + get_bool(cpu, "isolateEmulatorThread", at)


def _formatted(amounts: dict[str, int]) -> Json:
    return {name: format_units(name, to_units(name, milli)) for name, milli in amounts.items()}


def _volumes(spec: Json, at: Path) -> Iterator[Json]:
    """Yields a Pod volume for each of the machine's, so that indexes agree. Another Pod mounts a hot-plugged disk."""
    for volume, where in each_map(spec, "volumes", at):
        sources = [
            (get_map(volume, "persistentVolumeClaim", where), "claimName"),
            (get_map(volume, "dataVolume", where), "name"),  # its claim has the same name
            (descend(volume, "ephemeral", "persistentVolumeClaim", at=where), "claimName"),
        ]
        claim = next((get_str(one, key, where) for one, key in sources if one and not one.get("hotpluggable")), "")
        name = get_str(volume, "name", where)
        yield {"name": name, "persistentVolumeClaim": {"claimName": claim}} if claim else {"name": name}
