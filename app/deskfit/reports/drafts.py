"""A first profile for each kind of seat. One is offered only if a desktop could run with it on this fleet."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count

from deskfit.checks.judging import judge
from deskfit.context import Context
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.findings import Severity, Verdict
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.taints import Taint
from deskfit.profiles.gpu.naming import DEFAULT_RESOURCE, RENAMED, REPLICATED, slice_of
from deskfit.profiles.gpu.spec import OFFERS
from deskfit.profiles.schema import parse_profile
from deskfit.reports.seat_kinds import SeatKind

_SHARING_MODES = ("exclusive", "time-slicing", "mps", "mig", "vgpu")
_TRIAL = "deskfit-draft"


@dataclass(frozen=True, kw_only=True)
class Draft:
    kind: SeatKind
    profile: Json | None = None  # a DesktopProfile
    why_not: str | None = None  # why there is none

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
    """Only what tells this kind from others. Graphics and the encoder come with the model."""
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
    """A profile looks for the device plugins' own names. Those of passthrough cards and vGPUs for VMs must be given."""
    return resource.removesuffix(RENAMED) in DEFAULT_RESOURCE.values() or bool(slice_of(resource))


def _size(gib: float) -> str:
    """Rounded down, or the seat itself would be too small."""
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
        spec: Json = {"gpu": gpu}
        if taints := self._taints_in_the_way(kind):
            spec["tolerations"] = [_toleration(taint) for taint in taints]
        objection = self._objection(_manifest(_TRIAL, spec))
        return Draft(kind=kind, why_not=objection, profile=None if objection else _manifest(_TRIAL, spec))

    def _taints_in_the_way(self, kind: SeatKind) -> list[Taint]:
        """Those of the least tainted node. Other nodes may be set aside for a team, so a draft does not open them."""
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
        desktop = {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": _TRIAL, "namespace": _TRIAL, "labels": {PROFILE_LABEL: _TRIAL}},
            "spec": {"containers": [{"name": "desktop"}]},
        }
        judgement = judge(replace(self._context.with_new_budget(), profiles={_TRIAL: profile}), desktop, _TRIAL)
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
    """Fit for a label's value and a file's name, whatever the nodes' labels hold."""
    return re.sub("[^a-z0-9]+", "-", text.lower())[:48].strip("-")


def _named(context: Context, kind: SeatKind, spec: Json, siblings: list[SeatKind], earlier: list[Draft]) -> Json:
    """Applying a draft must not replace a different profile that the cluster has."""
    sized = kind.memory and (siblings or kind.sharing == "vgpu")
    stem = _stem(kind) + (f"-{_slug(_size(kind.memory))}" if kind.memory and sized else "")
    taken = {draft.name for draft in earlier}
    for number in count(1):
        name = stem if number == 1 else f"{stem}-{number}"
        manifest = _manifest(name, spec)
        if name not in taken and context.profiles.get(name) in (None, parse_profile(manifest)):
            break
    return manifest
