"""KubeVirt's virtual machines, as the launcher Pod that each one gets.

The Pod made here holds only what none of KubeVirt's settings can take away, so the real one asks for at least as much.
A machine that it shows to be impossible is impossible under every setting.
"""

from collections.abc import Iterator
from math import prod

from deskfit.model.adapters import PodIdentity, WorkloadAdapter
from deskfit.model.fields import MAX_RULES, Json, Path, descend, each_map, get_bool, get_int, get_map, get_str
from deskfit.model.pod_info import Owner
from deskfit.model.resources import format_units, get_quantities, to_units
from deskfit.model.selectors import Selector

INSTANCE = "VirtualMachineInstance"
MAKERS_OF_MACHINES = ("VirtualMachinePool", "VirtualMachineInstanceReplicaSet")  # these have no adapter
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
_FIXED_OVERHEAD = 260 * 2**20  # about what the launcher's own processes and the video memory take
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

    def awaited_labels(self, obj: Json) -> dict[str, str]:
        at = (*self.template_path, "spec", "domain", "cpu")
        cpu, labels = descend(obj, *at), [SCHEDULABLE]
        if (model := get_str(cpu, "model", at)) not in ("", "host-model", "host-passthrough"):
            labels.append(f"cpu-model.node.kubevirt.io/{model}")
            for feature, where in each_map(cpu, "features", at):
                if get_str(feature, "policy", where, "require") == "require":
                    labels.append(f"cpu-feature.node.kubevirt.io/{get_str(feature, 'name', where)}")
        return dict.fromkeys(labels[:MAX_RULES], "true")

    def usual_requests(self, obj: Json) -> dict[str, int]:
        at = (*self.template_path, "spec", "domain")
        domain = descend(obj, *at)
        asked = _written(domain, at)[0]
        memory = to_units("memory", asked.get("memory") or _guest_memory(domain, at))
        cpus = _virtual_cpus(get_map(domain, "cpu", at), (*at, "cpu")) or 1
        overhead = _overhead(domain, memory, cpus)
        requests = {
            "cpu": asked.get("cpu") or cpus * 1000 // _CPU_ALLOCATION_RATIO,
            "memory": memory + overhead,
            KVM: 1,
        }
        if page_size := _page_size(domain, at):
            requests |= {f"hugepages-{page_size}": memory, "memory": overhead}
        return {name: amount for name, amount in requests.items() if amount}


class MachineAdapter(InstanceAdapter):
    """A VirtualMachine. A changed template takes effect at the next start, so nothing rolls."""

    template_path = ("spec", "template")

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        spec, at = get_map(obj, "spec", ()), ("spec",)
        strategy = get_str(spec, "runStrategy", at)
        return int(strategy not in _NOT_RUNNING if strategy else get_bool(spec, "running", at)), None

    def unmodelled(self, obj: Json) -> Iterator[tuple[Path, str]]:
        if descend(obj, "spec", "instancetype"):
            yield ("spec", "instancetype"), "an instance type gives this machine its CPUs and memory, and perhaps GPUs"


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


def _overhead(domain: Json, memory: int, cpus: int) -> int:
    """Estimates the memory overhead in bytes: the launcher's processes, page tables, and a locked GiB for devices."""
    if descend(domain, "resources").get("overcommitGuestOverhead"):
        return 0
    devices = descend(domain, "devices")
    for_devices = 2**30 if devices.get("gpus") or devices.get("hostDevices") else 0
    return _FIXED_OVERHEAD + memory // 512 + cpus * 8 * 2**20 + for_devices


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
