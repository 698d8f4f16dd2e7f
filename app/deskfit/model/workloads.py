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
from deskfit.model.kinds import AUTOSCALER, SCALED_OBJECT, kind_of
from deskfit.model.kubevirt import MAKERS_OF_MACHINES
from deskfit.model.names import KUEUE_LABEL, KUEUE_PREFIX, PROFILE_LABEL
from deskfit.model.pod_info import Owner
from deskfit.model.selectors import Selector
from deskfit.model.storage import Claim, parse_claim
from deskfit.model.wrapped import has_containers, profile_labels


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

    @property
    def pod_owners(self) -> list[Owner]:
        return self.adapter.pod_owners(self.kind, self.name, self.replicas)

    @property
    def waits_for_kueue(self) -> bool:
        """Whether Kueue will gate or suspend its pods. A Pod that Kueue has seen shows that by itself."""
        holders = (self.manifest, self.template, descend(self.manifest, "spec", "jobTemplate"))
        labels = [descend(holder, "metadata", "labels") for holder in holders]
        return any(KUEUE_LABEL in one for one in labels) and f"{KUEUE_PREFIX}managed" not in labels[1]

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


def makes_pods(obj: Json) -> bool:
    """Whether an object of any kind seems to make pods."""
    if adapter_of(obj) or obj.get("kind") in MAKERS_OF_MACHINES or has_containers(obj):
        return True
    return any(one.path[0] != "metadata" for one in profile_labels(obj))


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
    """A HorizontalPodAutoscaler, or KEDA's ScaledObject, which makes one."""

    namespace: str
    name: str
    target_kind: str
    target_name: str
    least: int
    most: int
    least_path: Path
    most_path: Path


def is_autoscaler(obj: Json) -> bool:
    return obj.get("kind") in (AUTOSCALER.name, SCALED_OBJECT.name)


def parse_autoscaler(obj: Json, default_namespace: str = "default") -> Autoscaler:
    spec, target, at = get_map(obj, "spec", ()), descend(obj, "spec", "scaleTargetRef"), ("spec", "scaleTargetRef")
    is_keda = obj.get("kind") == SCALED_OBJECT.name
    lower, upper = ("minReplicaCount", "maxReplicaCount") if is_keda else ("minReplicas", "maxReplicas")
    # KEDA goes from 0 to its minimum in one step.
    least = max(get_int(spec, lower, ("spec",), 1), int(is_keda))
    most = max(get_int(spec, upper, ("spec",), 100), 1) if is_keda else get_int(spec, upper, ("spec",), 0)
    if most < max(least, 1):
        raise InvalidObject(("spec", upper), f"must be at least 1, and no less than {lower}")
    kind, name = get_str(target, "kind", at, "Deployment" if is_keda else ""), get_str(target, "name", at)
    return Autoscaler(*identity(obj, default_namespace), kind, name, least, most, ("spec", lower), ("spec", upper))


def profile_named_by(obj: Json) -> str | None:
    """The profile that the pods of a Pod or a workload get."""
    if adapter := adapter_of(obj):
        labels = descend(obj, *adapter.labels_path)
        return None if labels.get(PROFILE_LABEL) is None else get_str(labels, PROFILE_LABEL, adapter.labels_path)
    return next((one.profile for one in profile_labels(obj) if one.path[0] != "metadata"), None)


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
