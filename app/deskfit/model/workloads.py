"""One view of every kind that makes pods: how many it wants, from which template, and how it replaces them."""

from dataclasses import dataclass
from typing import NamedTuple

from deskfit.model.adapters import Strategy, WorkloadAdapter
from deskfit.model.fields import (
    InvalidObject,
    Json,
    Path,
    descend,
    each_map,
    get_int,
    get_map,
    get_str,
    identity,
)
from deskfit.model.kinds import AUTOSCALER, kind_of
from deskfit.model.kubevirt import MAKERS_OF_MACHINES
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.selectors import Selector
from deskfit.model.storage import Claim, parse_claim

# Where a kind that has no adapter may keep its pod template.
_USUAL_TEMPLATE_PATHS = (("spec", "template"), ("spec", "jobTemplate", "spec", "template"))


@dataclass(frozen=True, slots=True)
class Workload:
    manifest: Json
    kind: str
    adapter: WorkloadAdapter
    namespace: str
    name: str
    replicas: int  # pods wanted at once; for a DaemonSet the nodes decide
    replicas_path: Path | None
    template: Json
    template_path: Path
    selector: Selector | None
    strategy: Strategy | None  # None if a change of the template replaces no pods

    @property
    def runs_in_waves(self) -> bool:
        return self.adapter.runs_in_waves

    @property
    def spec(self) -> Json:
        return get_map(self.manifest, "spec", ())

    def pace(self, replicas: int) -> tuple[int, int]:
        """The surge and the unavailable pods that a rolling update allows at this size."""
        strategy = self.strategy or Strategy()
        surge = strategy.surge.of(replicas, round_up=True)
        unavailable = min(replicas, strategy.unavailable.of(replicas, round_up=self.adapter.per_node))
        return surge, unavailable if surge or unavailable else 1


def adapter_of(obj: Json) -> WorkloadAdapter | None:
    kind = kind_of(obj)
    return kind.adapter if kind else None


def is_workload(obj: Json) -> bool:
    """Whether deskfit can judge this object.

    An Argo Rollout that borrows its template through `workloadRef` has none to judge. A Pod's field of that name is
    another thing: it names the gang that the Pod is scheduled with.
    """
    adapter, spec = adapter_of(obj), obj.get("spec")
    if adapter is None:
        return False
    return adapter.is_pod or not (isinstance(spec, dict) and "workloadRef" in spec)


def holds_pod_template(obj: Json) -> bool:
    """Whether an object of any kind seems to make pods."""
    if adapter_of(obj) or obj.get("kind") in MAKERS_OF_MACHINES:
        return True
    level = [obj.get("spec")]
    for _ in range(8):
        mappings = [item for item in level if isinstance(item, dict)]
        if any(isinstance(item.get("containers"), list) for item in mappings):
            return True
        level = [value for item in level if isinstance(item, list) for value in item]
        level += [value for item in mappings for value in item.values()]
    return False


def parse_workload(obj: Json, default_namespace: str = "default") -> Workload:
    adapter = adapter_of(obj)
    if adapter is None:
        raise InvalidObject(("kind",), "is not a kind of workload that deskfit knows")
    namespace, name = identity(obj, default_namespace)
    name = name or get_str(get_map(obj, "metadata", ()), "generateName", ("metadata",))
    replicas, replicas_path = adapter.replicas(obj)
    return Workload(
        manifest=obj,
        kind=obj["kind"],
        adapter=adapter,
        namespace=namespace,
        name=name,
        replicas=replicas,
        replicas_path=replicas_path,
        template=adapter.template(obj),
        template_path=adapter.template_path,
        selector=adapter.selector(obj),
        strategy=adapter.strategy(obj),
    )


class Autoscaler(NamedTuple):
    """A HorizontalPodAutoscaler."""

    namespace: str
    name: str
    target_kind: str
    target_name: str
    least: int
    most: int


def is_autoscaler(obj: Json) -> bool:
    return obj.get("kind") == AUTOSCALER.name


def parse_autoscaler(obj: Json, default_namespace: str = "default") -> Autoscaler:
    spec, target, at = get_map(obj, "spec", ()), descend(obj, "spec", "scaleTargetRef"), ("spec", "scaleTargetRef")
    least = get_int(spec, "minReplicas", ("spec",), 1)
    most = get_int(spec, "maxReplicas", ("spec",), 0)
    if most < max(least, 1):
        raise InvalidObject(("spec", "maxReplicas"), "must be at least 1, and no less than minReplicas")
    namespace, name = identity(obj, default_namespace)
    return Autoscaler(namespace, name, get_str(target, "kind", at), get_str(target, "name", at), least, most)


def profile_named_by(obj: Json) -> str | None:
    """The profile that the pods of a Pod or a workload get."""
    adapter = adapter_of(obj)
    for path in (adapter.template_path,) if adapter else _USUAL_TEMPLATE_PATHS:
        labels = descend(obj, *path, "metadata", "labels")
        if labels.get(PROFILE_LABEL) is not None:
            return get_str(labels, PROFILE_LABEL, (*path, "metadata", "labels"))
    return None


def volume_claim_templates(workload: Workload) -> dict[str, Claim]:
    if not workload.adapter.has_ordinals:
        return {}
    return {
        get_str(descend(raw, "metadata", at=at), "name", at): parse_claim(raw, at)._replace(planned=True)
        for raw, at in each_map(workload.spec, "volumeClaimTemplates", ("spec",))
    }


def ordinal_range(workload: Workload) -> range:
    start = get_int(descend(workload.spec, "ordinals", at=("spec",)), "start", ("spec", "ordinals"), 0)
    return range(start, start + workload.replicas)
