"""One view of every kind that makes pods: how many it wants, from which template, and how it replaces them."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from deskfit.model.fields import (
    InvalidObject,
    Json,
    Path,
    descend,
    get_bool,
    get_choice,
    get_int,
    get_map,
    get_str,
    identity,
    wrong_type,
)
from deskfit.model.selectors import Selector, get_selector

_PERCENT = re.compile(r"[0-9]{1,9}%")
_TEMPLATE: tuple[str, ...] = ("spec", "template")
# API group and kind, to the built-in kind whose pods they make in the same way.
_KINDS = {
    ("", "Pod"): "Pod",
    ("", "ReplicationController"): "ReplicaSet",
    ("apps", "Deployment"): "Deployment",
    ("apps", "ReplicaSet"): "ReplicaSet",
    ("apps", "StatefulSet"): "StatefulSet",
    ("apps", "DaemonSet"): "DaemonSet",
    ("batch", "Job"): "Job",
    ("batch", "CronJob"): "CronJob",
    ("argoproj.io", "Rollout"): "ReplicaSet",
    ("apps.kruise.io", "CloneSet"): "ReplicaSet",
    ("apps.kruise.io", "StatefulSet"): "StatefulSet",
    ("apps.kruise.io", "DaemonSet"): "DaemonSet",
}
_BUILT_IN = {kind: like for (group, kind), like in _KINDS.items() if "." not in group}


class Amount(NamedTuple):
    """A count, or a percentage of the replicas."""

    value: int
    percent: bool = False

    def of(self, replicas: int, *, round_up: bool) -> int:
        return (self.value * replicas + (99 if round_up else 0)) // 100 if self.percent else self.value


class Strategy(NamedTuple):
    recreate: bool = False
    surge: Amount = Amount(0)
    unavailable: Amount = Amount(1)
    partition: int = 0


@dataclass(frozen=True, slots=True)
class Workload:
    manifest: Json
    kind: str
    like: str  # the built-in kind that it behaves as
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
        return self.like in ("Job", "CronJob")

    @property
    def spec(self) -> Json:
        return get_map(self.manifest, "spec", ())

    def pace(self, replicas: int) -> tuple[int, int]:
        """The surge and the unavailable pods that a rolling update allows at this size."""
        strategy = self.strategy or Strategy()
        surge = strategy.surge.of(replicas, round_up=True)
        unavailable = min(replicas, strategy.unavailable.of(replicas, round_up=self.like == "DaemonSet"))
        return surge, unavailable if surge or unavailable else 1


def _like(obj: Json) -> str | None:
    kind, version = obj.get("kind"), obj.get("apiVersion")
    if not isinstance(kind, str):
        return None
    if not isinstance(version, str):
        return _BUILT_IN.get(kind)
    return _KINDS.get((version.rpartition("/")[0], kind))


def is_workload(obj: Json) -> bool:
    """Whether deskfit can judge this object. An Argo Rollout that borrows its template has none to judge."""
    spec = obj.get("spec")
    return _like(obj) is not None and not (isinstance(spec, dict) and "workloadRef" in spec)


def holds_pod_template(obj: Json) -> bool:
    """Whether an object of any kind seems to make pods."""
    if _like(obj):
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
    like = _like(obj)
    if like is None:
        raise InvalidObject(("kind",), "is not a kind of workload that deskfit knows")
    namespace, name = identity(obj, default_namespace)
    name = name or get_str(get_map(obj, "metadata", ()), "generateName", ("metadata",))
    template_path = {"Pod": (), "CronJob": ("spec", "jobTemplate", *_TEMPLATE)}.get(like, _TEMPLATE)
    spec, at = descend(obj, *template_path[:-1]), template_path[:-1]
    replicas, replicas_path = _replicas(obj, like, spec, at)
    own_kind = obj["kind"] == like and "." not in str(obj.get("apiVersion")).rpartition("/")[0]
    return Workload(
        manifest=obj,
        kind=obj["kind"],
        like=like,
        namespace=namespace,
        name=name,
        replicas=replicas,
        replicas_path=replicas_path,
        template=descend(obj, *template_path),
        template_path=template_path,
        selector=None if obj["kind"] in ("Pod", "ReplicationController") else get_selector(spec, "selector", at),
        strategy=_strategy(like, spec) if own_kind else None,
    )


def _replicas(obj: Json, like: str, spec: Json, at: Path) -> tuple[int, Path | None]:
    if like in ("Pod", "DaemonSet"):
        return 1, None
    if like not in ("Job", "CronJob"):
        return get_int(spec, "replicas", at, 1), (*at, "replicas")
    at_once = get_int(spec, "parallelism", at, 1)
    suspended = get_bool(spec, "suspend", at) or get_bool(get_map(obj, "spec", ()), "suspend", ("spec",))
    return 0 if suspended else min(at_once, get_int(spec, "completions", at, at_once)), (*at, "parallelism")


def _strategy(like: str, spec: Json) -> Strategy | None:
    if like not in ("Deployment", "StatefulSet", "DaemonSet"):
        return None
    key, other = ("strategy", "Recreate") if like == "Deployment" else ("updateStrategy", "OnDelete")
    raw, at = get_map(spec, key, ("spec",)), ("spec", key)
    kind = get_choice(raw, "type", at, ("RollingUpdate", other))
    if kind == "OnDelete" or get_bool(spec, "paused", ("spec",)):
        return None
    rolling, where = get_map(raw, "rollingUpdate", at), (*at, "rollingUpdate")
    if like == "StatefulSet":
        return Strategy(partition=get_int(rolling, "partition", where, 0))
    defaults = Strategy(surge=Amount(25, True), unavailable=Amount(25, True)) if like == "Deployment" else Strategy()
    surge = _amount(rolling, "maxSurge", where, defaults.surge)
    unavailable = _amount(rolling, "maxUnavailable", where, defaults.unavailable)
    if not surge.value and not unavailable.value:
        raise InvalidObject((*where, "maxUnavailable"), "cannot be 0 when maxSurge is 0")
    return Strategy(kind == "Recreate", surge, unavailable)


def _amount(parent: Json, key: str, at: Path, default: Amount) -> Amount:
    value = parent.get(key)
    if value is None:
        return default
    if not isinstance(value, str):
        return Amount(get_int(parent, key, at, 0))
    if not _PERCENT.fullmatch(value):
        raise wrong_type((*at, key), "a number without quotes, or a percentage", value)
    return Amount(int(value[:-1]), True)


class Autoscaler(NamedTuple):
    """A HorizontalPodAutoscaler."""

    namespace: str
    name: str
    target_kind: str
    target_name: str
    least: int
    most: int


def is_autoscaler(obj: Json) -> bool:
    return obj.get("kind") == "HorizontalPodAutoscaler"


def parse_autoscaler(obj: Json, default_namespace: str = "default") -> Autoscaler:
    spec, target, at = get_map(obj, "spec", ()), descend(obj, "spec", "scaleTargetRef"), ("spec", "scaleTargetRef")
    least = get_int(spec, "minReplicas", ("spec",), 1)
    most = get_int(spec, "maxReplicas", ("spec",), 0)
    if most < max(least, 1):
        raise InvalidObject(("spec", "maxReplicas"), "must be at least 1, and no less than minReplicas")
    namespace, name = identity(obj, default_namespace)
    return Autoscaler(namespace, name, get_str(target, "kind", at), get_str(target, "name", at), least, most)
