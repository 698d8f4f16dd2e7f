"""One adapter for each kind that makes pods. Other code asks the adapter what a controller does, not the kind."""

import re
from collections.abc import Collection, Iterator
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
    only,
    wrong_type,
)
from deskfit.model.names import PROFILE_LABEL, REVISION_HASH, ROLLOUT_HASH, TEMPLATE_HASH
from deskfit.model.pod_info import Owner
from deskfit.model.selectors import Selector, get_selector
from deskfit.model.wording import nearest

_PERCENT = re.compile(r"[0-9]{1,9}%")


class Amount(NamedTuple):
    """A count, or a percentage of the replicas."""

    value: int
    percent: bool = False

    def of(self, replicas: int, *, round_up: bool) -> int:
        return (self.value * replicas + (99 if round_up else 0)) // 100 if self.percent else self.value


_QUARTER = Amount(25, percent=True)


class Strategy(NamedTuple):
    recreate: bool = False
    surge: Amount = Amount(0)
    unavailable: Amount = Amount(1)
    partition: int = 0
    may_go_faster: bool = False  # it has a maxUnavailable that the API server may drop


def parse_pace(raw: Json, at: Path, defaults: Strategy) -> Strategy:
    """Reads maxSurge and maxUnavailable from the rollingUpdate of a strategy."""
    rolling, at = get_map(raw, "rollingUpdate", at), (*at, "rollingUpdate")
    surge = get_amount(rolling, "maxSurge", at, defaults.surge)
    unavailable = get_amount(rolling, "maxUnavailable", at, defaults.unavailable)
    if not surge.value and not unavailable.value:
        raise InvalidObject((*at, "maxUnavailable"), "cannot be 0 when maxSurge is 0")
    return defaults._replace(surge=surge, unavailable=unavailable)


def get_amount(parent: Json, key: str, at: Path, default: Amount) -> Amount:
    value = parent.get(key)
    if value is None:
        return default
    if not isinstance(value, str):
        return Amount(get_int(parent, key, at, 0))
    if not _PERCENT.fullmatch(value):
        raise wrong_type((*at, key), "a number without quotes, or a percentage", value)
    return Amount(int(value[:-1]), True)


class PodIdentity(NamedTuple):
    """The name, labels and owner that a controller gives the first pod that it makes."""

    name: str
    labels: dict[str, str]
    owner: Owner


class UsualAmounts(NamedTuple):
    requests: dict[str, int]
    limits: dict[str, int]  # under a quota that asks for them
    has_memory_limit: bool  # also without one


class WorkloadAdapter:
    """Describes how a kind's controller makes and replaces pods. The defaults are those of a ReplicaSet."""

    template_path: tuple[str, ...] = ("spec", "template")
    is_pod = False  # the object is the pod itself
    per_node = False  # it wants a pod on each node, and has no replica count
    runs_in_waves = False  # its pods finish, and make room for the next
    has_ordinals = False  # each pod has a number, and claims of its own
    rolls = False  # by default, a new template replaces the pods a few at a time
    revision_label = ""  # tells the pods of one template from those of another
    strategy_field = "updateStrategy"
    can_recreate = False  # it has the Recreate strategy
    derives_template = False  # `template` is made from other fields, so no injection can be written into it
    is_virtual_machine = False  # the real pod asks for at least as much as `template`

    @property
    def labels_path(self) -> tuple[str, ...]:
        """Where its pods' labels are written."""
        return (*self.template_path, "metadata", "labels")

    def settings(self, obj: Json) -> tuple[Json, Path]:
        """The mapping that holds the template, and its path."""
        at = self.template_path[:-1]
        return descend(obj, *at), at

    def template(self, obj: Json) -> Json:
        return descend(obj, *self.template_path)

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        """The pods wanted at once, and the field that says so."""
        spec, at = self.settings(obj)
        return get_int(spec, "replicas", at, 1), (*at, "replicas")

    def selector(self, obj: Json) -> Selector | None:
        spec, at = self.settings(obj)
        return get_selector(spec, "selector", at)

    def strategy(self, obj: Json) -> Strategy | None:
        """The update strategy. None if a template change replaces no pods, or does so in a way that is not modelled."""
        return None

    def held_back(self, obj: Json, replicas: int) -> int:
        """How many running pods a change of the template leaves as they are."""
        return replicas

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        labels = {self.revision_label: revision} if self.revision_label else {}
        return PodIdentity(name, labels, Owner(obj["kind"], name))

    def pod_owners(self, kind: str, name: str, replicas: int) -> list[Owner]:
        """The owners under which the fleet knows its pods."""
        return [Owner(kind, name)]

    def own_path(self, obj: Json, path: Path) -> Path:
        """The field of the object that a path into `template` comes from."""
        return path

    def provided_claims(self, obj: Json) -> set[str]:
        """The volume claims that its controller has made and filled before it makes a pod."""
        return set()

    def awaited_labels(self, obj: Json, published: Collection[str]) -> dict[str, str]:
        """Further node labels that its pod needs. The controller's agent publishes them, so a node may gain them."""
        return {}

    def usual_amounts(self, obj: Json) -> UsualAmounts:
        """The pod's amounts under the controller's default settings, where the template is only a lower bound."""
        return UsualAmounts({}, {}, has_memory_limit=False)

    def unmodelled(self, obj: Json) -> Iterator[tuple[Path, str]]:
        """The fields that decide the placement in a way that `template` does not show."""
        return iter(())


class RollingAdapter(WorkloadAdapter):
    """A controller that replaces its pods when the template changes."""

    rolls = True
    strategy_types: tuple[str, ...] = ()  # the default first; empty if deskfit does not judge its rollouts

    def held_back(self, obj: Json, replicas: int) -> int:
        return replicas if self._section(obj).get("type") == "OnDelete" else 0

    def unmodelled(self, obj: Json) -> Iterator[tuple[Path, str]]:
        if self.strategy_types and (found := self._type(obj)) not in self.strategy_types:
            yield ("spec", self.strategy_field, "type"), f"deskfit does not know the strategy {found[:63]!r}"

    def _section(self, obj: Json) -> Json:
        return descend(obj, "spec", self.strategy_field)

    def _type(self, obj: Json) -> str:
        """Reads the strategy type. A misspelt known type is an error; any other may be that of a newer Kubernetes."""
        section, at = self._section(obj), ("spec", self.strategy_field)
        found = get_str(section, "type", at, self.strategy_types[0])
        if found not in self.strategy_types and nearest(found.lower(), map(str.lower, self.strategy_types), 0.8):
            return get_choice(section, "type", at, self.strategy_types)
        return found


class PodAdapter(WorkloadAdapter):
    template_path = ()
    is_pod = True

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        return 1, None

    def selector(self, obj: Json) -> Selector | None:
        return None


class ReplicationControllerAdapter(WorkloadAdapter):
    def selector(self, obj: Json) -> Selector | None:
        return None  # it is a plain mapping, so no fix can copy it into an affinity term


class CloneSetAdapter(RollingAdapter):
    revision_label = REVISION_HASH

    def held_back(self, obj: Json, replicas: int) -> int:
        section, at = self._section(obj), ("spec", self.strategy_field)
        partition = get_amount(section, "partition", at, Amount(0)).of(replicas, round_up=True)
        return replicas if get_bool(section, "paused", at) else partition or super().held_back(obj, replicas)


class ArgoRolloutAdapter(RollingAdapter):
    revision_label = ROLLOUT_HASH
    strategy_field = "strategy"

    def held_back(self, obj: Json, replicas: int) -> int:
        return replicas if get_bool(descend(obj, "spec"), "paused", ("spec",)) else 0

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        return PodIdentity(name, {self.revision_label: revision}, Owner("ReplicaSet", f"{name}-{revision}"))


class DeploymentAdapter(ArgoRolloutAdapter):
    can_recreate = True
    revision_label = TEMPLATE_HASH
    strategy_types = ("RollingUpdate", "Recreate")

    def strategy(self, obj: Json) -> Strategy | None:
        if (found := self._type(obj)) not in self.strategy_types or self.held_back(obj, 1):
            return None
        defaults = Strategy(found == "Recreate", _QUARTER, _QUARTER)
        return parse_pace(self._section(obj), ("spec", self.strategy_field), defaults)


class AdvancedStatefulSetAdapter(RollingAdapter):
    """OpenKruise's version of the kind. It makes pods as the built-in one does, but replaces them in other ways."""

    has_ordinals = True
    revision_label = REVISION_HASH

    def held_back(self, obj: Json, replicas: int) -> int:
        at = ("spec", self.strategy_field, "rollingUpdate")
        return super().held_back(obj, replicas) or get_int(descend(obj, *at), "partition", at, 0)

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        ordinal = {"statefulset.kubernetes.io/pod-name": f"{name}-0", "apps.kubernetes.io/pod-index": "0"}
        return PodIdentity(f"{name}-0", {self.revision_label: revision, **ordinal}, Owner(obj["kind"], name))


class StatefulSetAdapter(AdvancedStatefulSetAdapter):
    strategy_types = ("RollingUpdate", "OnDelete")

    def strategy(self, obj: Json) -> Strategy | None:
        if self._type(obj) != "RollingUpdate":
            return None
        at, one_by_one = ("spec", self.strategy_field, "rollingUpdate"), Strategy(partition=self.held_back(obj, 0))
        unavailable = get_amount(descend(obj, *at), "maxUnavailable", at, one_by_one.unavailable)
        # Unless its feature gate is on, as it is from Kubernetes 1.37, the field is not stored.
        if "uid" in descend(obj, "metadata"):
            return one_by_one._replace(unavailable=unavailable)
        return one_by_one._replace(may_go_faster=unavailable != one_by_one.unavailable)


class AdvancedDaemonSetAdapter(RollingAdapter):
    """OpenKruise's version of the kind. It makes pods as the built-in one does, but replaces them in other ways."""

    per_node, rolls = True, False  # a new pod has its own node to go to
    revision_label = REVISION_HASH

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        return 1, None

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        labels = {self.revision_label: revision, "pod-template-generation": "1"}
        return PodIdentity(name, labels, Owner(obj["kind"], name))


class DaemonSetAdapter(AdvancedDaemonSetAdapter):
    strategy_types = ("RollingUpdate", "OnDelete")

    def strategy(self, obj: Json) -> Strategy | None:
        rolling = self._type(obj) == "RollingUpdate"
        return parse_pace(self._section(obj), ("spec", self.strategy_field), Strategy()) if rolling else None


class JobAdapter(WorkloadAdapter):
    runs_in_waves = True

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        spec, at = self.settings(obj)
        at_once = get_int(spec, "parallelism", at, 1)
        suspended = get_bool(spec, "suspend", at) or get_bool(descend(obj, "spec"), "suspend", ("spec",))
        return 0 if suspended else min(at_once, get_int(spec, "completions", at, at_once)), (*at, "parallelism")

    def job_name(self, name: str) -> str:
        return name

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        spec, job = self.settings(obj)[0], self.job_name(name)
        labels: dict[str, str] = {}
        if not spec.get("manualSelector"):
            for prefix in ("", "batch.kubernetes.io/"):
                labels |= {f"{prefix}job-name": job, f"{prefix}controller-uid": revision}
        if spec.get("completionMode") == "Indexed":
            labels["batch.kubernetes.io/job-completion-index"] = "0"
        return PodIdentity(name, labels, Owner("Job", job))


class CronJobAdapter(JobAdapter):
    template_path = ("spec", "jobTemplate", "spec", "template")

    def job_name(self, name: str) -> str:
        return f"{name}-00000000"


class NotebookAdapter(WorkloadAdapter):
    """Kubeflow's Notebook: one pod, through a StatefulSet. The pod gets its metadata, and not the template's."""

    derives_template = True
    labels_path = ("metadata", "labels")

    def template(self, obj: Json) -> Json:
        metadata = only(descend(obj, "metadata"), ("labels", "annotations"))
        return {"metadata": metadata, "spec": descend(obj, *self.template_path, "spec")}

    def replicas(self, obj: Json) -> tuple[int, Path | None]:
        return int("kubeflow-resource-stopped" not in descend(obj, "metadata", "annotations")), None

    def pod_identity(self, obj: Json, name: str, revision: str) -> PodIdentity:
        return PodIdentity(f"{name}-0", {"notebook-name": name, "statefulset": name}, Owner("StatefulSet", name))

    def pod_owners(self, kind: str, name: str, replicas: int) -> list[Owner]:
        return [Owner("StatefulSet", name)]

    def own_path(self, obj: Json, path: Path) -> Path:
        return path[2:] if path[2:3] == ("metadata",) and PROFILE_LABEL in descend(obj, *self.labels_path) else path
