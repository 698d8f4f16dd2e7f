"""A first profile for each kind of seat that a desktop could run on, and the workloads that could use each draft."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from deskfit.apiserver.preparation import probe_desktop
from deskfit.checks.judging import judge
from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.findings import Severity, Verdict
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.nodes import Taint
from deskfit.model.pod_info import Owner, PodInfo
from deskfit.model.pods import PodShape, parse_pod
from deskfit.model.workloads import Workload
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, RENAMED, REPLICATED, slice_of
from deskfit.profiles.gpu.spec import OFFERS
from deskfit.profiles.schema import parse_profile
from deskfit.reports.seat_kinds import SeatKind

_SHARING_MODES = ("exclusive", "time-slicing", "mps", "mig", "vgpu")
_TRIAL = "deskfit-draft"
# Finds the manifest of an object in the cluster by its kind, namespace and name.
Lookup = Callable[[str, str, str], Json | None]


@dataclass(frozen=True, kw_only=True)
class Draft:
    kind: SeatKind
    profile: Json | None = None  # a DesktopProfile
    why_not: str | None = None  # why there is no profile

    @property
    def name(self) -> str | None:
        return self.profile["metadata"]["name"] if self.profile else None


def drafts(context: Context, kinds: Sequence[SeatKind]) -> list[Draft]:
    trial = _Trial(context)
    found: list[Draft] = []
    for kind in kinds:
        siblings = [other for other in kinds if other is not kind and _stem(other) == _stem(kind)]
        draft = trial.draft(kind, _gpu_section(kind, siblings))
        if draft.profile:
            draft = replace(draft, profile=_named(context, kind, draft.profile["spec"], siblings, found))
        found.append(draft)
    return found


def _gpu_section(kind: SeatKind, siblings: list[SeatKind]) -> Json:
    """Drafts a `gpu` section with only what tells this kind from others. The model implies graphics and encoder."""
    gpu: Json = {}
    if kind.allocation != "device-plugin":
        gpu["allocation"] = kind.allocation
    if kind.vendor != "nvidia":
        gpu["vendor"] = kind.vendor
    if kind.model:
        gpu["models"] = [kind.model]
    if kind.sharing != "exclusive":
        gpu["sharing"] = kind.sharing
    if kind.sharing == "mig" and kind.mig_profile:
        gpu["migProfile"] = kind.mig_profile
    elif kind.memory and (siblings or kind.sharing in (*REPLICATED, "vgpu")):
        gpu["minMemory"] = _size(kind.memory)
    if len(kind.resources) == 1 and not _is_found_by_itself(kind.resources[0]):
        gpu["resourceName"] = kind.resources[0]
    return gpu


def _is_found_by_itself(resource: str) -> bool:
    """Whether a profile finds this resource unaided: a device plugin's name, not a VM's passthrough card or vGPU."""
    return resource.removesuffix(RENAMED) in DEFAULT_RESOURCE.values() or bool(slice_of(resource))


def _size(gib: float) -> str:
    """Formats GiB as a quantity, rounded down so that the seat itself still meets it as a minimum."""
    return f"{math.floor(gib * 10) / 10:g}Gi" if gib >= 0.1 else f"{math.floor(gib * 1024)}Mi"


def _manifest(name: str, spec: Json) -> Json:
    return {"apiVersion": "deskfit.io/v1alpha1", "kind": "DesktopProfile", "metadata": {"name": name}, "spec": spec}


class _Trial:
    """Judges one desktop of a draft. It may have to wait: a fleet that is full or at zero nodes still gets drafts."""

    def __init__(self, context: Context) -> None:
        self._context = replace(context, settings=replace(context.settings, rules={}, autoscaler="absent"))

    def draft(self, kind: SeatKind, gpu: Json) -> Draft:
        if kind.sharing not in _SHARING_MODES:
            return Draft(
                kind=kind,
                why_not=f"its nodes offer {OFFERS.get(kind.sharing, kind.sharing)}, which no profile can ask for",
            )
        if not kind.seats and not kind.pools:
            return Draft(kind=kind, why_not="its nodes offer none yet; is the driver or the device plugin running?")
        if kind.seats == kind.unavailable and not kind.pools:
            return Draft(kind=kind, why_not="all are on nodes that are cordoned, not ready or leaving; try again later")
        spec: Json = {"gpu": gpu, "doNotDisrupt": True}
        if taints := self._taints_in_the_way(kind):
            spec["tolerations"] = [_toleration(taint) for taint in taints]
        objection = self._objection(_manifest(_TRIAL, spec))
        return Draft(kind=kind, why_not=objection, profile=None if objection else _manifest(_TRIAL, spec))

    def _taints_in_the_way(self, kind: SeatKind) -> list[Taint]:
        """Returns the lasting taints of the least tainted node. Others may be kept for a team, so they stay shut."""
        fleet, passing = self._context.fleet, self._context.settings.passing_taints
        usual = {DEFAULT_RESOURCE[kind.vendor], *kind.resources, *passing}
        holders = [node.taints for name in kind.nodes if (node := fleet.nodes.get(name))]
        holders = holders or [pool.taints for pool in fleet.pools.values() if pool.name in kind.pools]
        lasting = [
            [taint for taint in taints if taint.blocks and not taint.passing and taint.key not in usual]
            for taints in holders
        ]
        return min(lasting, key=len, default=[])

    def _objection(self, manifest: Json) -> str | None:
        try:
            profile = parse_profile(manifest)
        except InvalidObject as problem:
            return f"a profile cannot say it: {problem}"
        context, probe = probe_desktop(self._context, profile, None)
        judgement = judge(context, probe.manifest, probe.namespace)
        findings = (*self._context.injector.check(profile), *judgement.findings)
        error = next((finding for finding in findings if finding.severity is Severity.ERROR), None)
        if error is None:
            return "no desktop could be placed" if judgement.verdict is Verdict.IMPOSSIBLE else None
        return "; ".join((error.message, *error.details[:2]))


def _toleration(taint: Taint) -> Json:
    value = {"value": taint.value} if taint.value else {"operator": "Exists"}
    return {"key": taint.key, **value, "effect": taint.effect}


def _stem(kind: SeatKind) -> str:
    sharing = {"exclusive": "", "time-slicing": "shared"}.get(kind.sharing, kind.sharing)
    parts = (kind.model or f"{kind.vendor}-gpu", sharing, kind.mig_profile, "dra" if kind.allocation == "dra" else "")
    return _slug("-".join(filter(None, parts))) or "gpu"


def _slug(text: str) -> str:
    """Makes any text fit for a label value and a file name."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:48].strip("-")


def _named(context: Context, kind: SeatKind, spec: Json, siblings: list[SeatKind], earlier: list[Draft]) -> Json:
    """Returns a draft's manifest under a free name, so that applying it does not replace a different profile."""
    sized = kind.memory and (siblings or kind.sharing == "vgpu")
    stem = _stem(kind) + (f"-{_slug(_size(kind.memory))}" if kind.memory and sized else "")
    taken = {draft.name for draft in earlier}
    disruptible = _manifest(stem, {key: value for key, value in spec.items() if key != "doNotDisrupt"})
    if stem not in taken and context.profiles.get(stem) == parse_profile(disruptible):
        return disruptible  # the operator has this draft already, and does without that field
    for number in count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        manifest = _manifest(name, spec)
        if name not in taken and context.profiles.get(name) in (None, parse_profile(manifest)):
            break
    return manifest


@dataclass(frozen=True, kw_only=True)
class HandWritten:
    kind: str
    namespace: str
    name: str
    rules: tuple[str, ...]  # its GPU requests, and the GPU labels that its node rules name
    drafts: tuple[str, ...]  # for the seats that it runs on or, with no running pod, could run on


def hand_written(
    context: Context, drafts: Sequence[Draft], workloads: Sequence[Workload], lookup: Lookup
) -> Iterator[HandWritten]:
    """Yields the workloads and Pods, of any controller, with GPU rules but no profile. DaemonSets are no desktops."""
    pods: dict[tuple[str, Owner], list[PodInfo]] = {}
    for pod in context.fleet.pods.each():
        if not pod.terminating and not pod.owner.is_per_node and PROFILE_LABEL not in pod.labels:
            pods.setdefault((pod.namespace, pod.owner), []).append(pod)
    templates = {
        (workload.namespace, Owner(workload.kind, workload.name)): workload.template
        for workload in workloads
        if not workload.adapter.per_node
    }
    matcher = _Matcher(context, drafts)
    for namespace, owner in sorted({*templates, *pods}):
        own = pods.get((namespace, owner), [])
        template = templates.get((namespace, owner))
        shape = _shape(lookup("Pod", namespace, own[0].name) if template is None else template, namespace)
        if shape and PROFILE_LABEL in shape.labels:
            continue
        requests = shape.requests if shape else own[0].requests if own else {}
        asked = {name: amount for name, amount in requests.items() if amount and context.hardware.is_gpu_resource(name)}
        keys = sorted(filter(context.hardware.is_gpu_label, _label_keys(shape)))
        if asked or keys:
            rules = (*(f"{name}: {amount}" for name, amount in sorted(asked.items())), *keys)
            names = matcher.drafts_for(shape, set(asked), {pod.node for pod in own if pod.node})
            yield HandWritten(kind=owner.kind, namespace=namespace, name=owner.name, rules=rules, drafts=names)


def _shape(manifest: Json | None, namespace: str) -> PodShape | None:
    try:
        return parse_pod(manifest, namespace) if manifest else None
    except InvalidObject:
        return None


def _label_keys(shape: PodShape | None) -> set[str]:
    if shape is None:
        return set()
    terms = (*(shape.node_terms or ()), *(term for _, term in shape.preferred_nodes))
    selectors = (shape.node_selector, *(selector for term in terms for selector in term))
    return {requirement.key for selector in selectors for requirement in selector}


class _Matcher:
    def __init__(self, context: Context, drafts: Sequence[Draft]) -> None:
        self._nodes = context.fleet.nodes
        self._drafts = [(draft.name, draft.kind, self._named(draft.kind.nodes)) for draft in drafts if draft.name]

    def _named(self, names: Iterable[str]) -> Bits:
        return union([self._nodes.named(name) for name in names])

    def drafts_for(self, shape: PodShape | None, resources: set[str], running_on: set[str]) -> tuple[str, ...]:
        nodes = self._named(running_on)
        if not nodes and shape:
            nodes = self._nodes.matching(shape.node_selector) & self._nodes.matching_any(shape.node_terms)
        return tuple(
            name
            for name, kind, offering in self._drafts
            if offering & nodes and (not resources or resources.intersection(kind.resources))
        )
