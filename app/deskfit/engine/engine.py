"""The one engine behind the webhook and the command line."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from deskfit.admission.assumed_pods import AssumedPods
from deskfit.admission.when_full import by_free_room
from deskfit.apiserver.preparation import prepare
from deskfit.autoscaler.stalled_pools import stalled_pools
from deskfit.checks.batch import Judged, judge_each
from deskfit.checks.judging import judge
from deskfit.context import Context
from deskfit.engine.settings import Mode, Settings
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json
from deskfit.model.findings import Finding, Judgement
from deskfit.model.workloads import parse_workload
from deskfit.plan.joint_check import judge_together
from deskfit.profiles.hardware import Hardware
from deskfit.profiles.injection import Injector
from deskfit.profiles.pools import parse_pool
from deskfit.profiles.schema import DesktopProfile, parse_profile
from deskfit.solver.budget import StepBudget


class Rendered(NamedTuple):
    before: Json
    pod: Json
    findings: tuple[Finding, ...]


class Engine:
    """Owns a fleet and its profiles, and judges against them. Threads may judge at once if none puts or removes."""

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.hardware = Hardware(self.settings.gpu)
        self.fleet = Fleet(self.hardware.pending_capacity)
        self.injector = Injector(self.hardware, self.fleet)
        self.holds = AssumedPods()
        self.profiles: dict[str, DesktopProfile] = {}
        self._assigned_blind: list[str | None] = []

    @property
    def blind(self) -> str | None:
        """Why there is no current view of the cluster, or None. It comes from the fleet unless a script set it."""
        return self._assigned_blind[0] if self._assigned_blind else self.fleet.sync_status.blind

    @blind.setter
    def blind(self, why: str | None) -> None:
        self._assigned_blind = [why]

    def on(self, fleet: Fleet) -> "Engine":
        """Returns an engine with the same settings and profiles over another fleet, such as a what-if's copy."""
        twin = copy(self)
        twin.fleet, twin.injector, twin.profiles = fleet, Injector(self.hardware, fleet), dict(self.profiles)
        twin.holds = AssumedPods()
        return twin

    def put(self, obj: Json) -> None:
        """Adds or replaces a profile, a pool or any object that the fleet has a use for. Raises InvalidObject."""
        if obj.get("kind") == "DesktopProfile":
            profile = parse_profile(obj)
            self.profiles[profile.name] = profile
        elif obj.get("kind") == "DesktopPool":
            self.fleet.put_pool(parse_pool(obj))
        else:
            if obj.get("kind") == "Pod":
                self.holds.settle(obj, self.fleet.pods)
            self.fleet.put(obj)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        if kind == "DesktopProfile":
            self.profiles.pop(name, None)
        else:
            self.fleet.remove(kind, namespace, name)

    def names(self, kind: str) -> Iterator[tuple[str, str]]:
        return (("", name) for name in self.profiles) if kind == "DesktopProfile" else self.fleet.names(kind)

    def assume_least_nodes(self) -> None:
        """Adds each pool's minimum number of nodes to the fleet, for a view that holds nothing but pools."""
        for pool in self.fleet.pools.values():
            for index in range(pool.min_nodes):
                self.fleet.nodes.put(pool.node(index))

    def note_stalled_pools(self, time: float) -> None:
        """Passes over the pools that desktops have waited for too long. `time` is in seconds since 1970."""
        self.fleet.note_stalled(stalled_pools(self.context(), time), time, self.settings.pool_timeout_seconds)

    def context(self, budget: StepBudget | None = None, time: float | None = None) -> Context:
        budget = budget or StepBudget()
        return Context(
            self.fleet, self.hardware, self.injector, self.profiles, self.settings, self.blind, budget, time=time
        )

    def render(self, manifest: Json, namespace: str = "default") -> Rendered:
        """The Pod that a workload gets, before and after injection."""
        workload = parse_workload(manifest, namespace)
        context = self.context()
        prepared = by_free_room(context, prepare(context, workload))
        pods = [prepared.before, prepared.injected]
        if not workload.adapter.is_pod:
            # The owner does not exist yet, and a reference without its uid would make the Pod invalid.
            pods = [
                {**pod, "metadata": {k: v for k, v in pod["metadata"].items() if k != "ownerReferences"}}
                for pod in pods
            ]
        return Rendered(pods[0], pods[1], self.adjust(prepared.findings))

    def judge(
        self,
        manifest: Json,
        *,
        namespace: str = "default",
        old: Json | None = None,
        notes: bool = True,
        budget: StepBudget | None = None,
    ) -> Judgement:
        """Judges a workload, or its update from `old`. An error finding means: deny. Raises InvalidObject."""
        return judge(replace(self.context(budget), notes=notes), manifest, namespace, old)

    def judge_all(
        self,
        manifests: Sequence[Json],
        *,
        namespace: str = "default",
        base: Sequence[Json] = (),
        progress: Callable[[], object] | None = None,
    ) -> list[Judged]:
        """Judges manifests that will be applied together, and returns an outcome for each."""
        fleet, faults = self.fleet.with_manifests(manifests, namespace)
        context = self.context().on(fleet)
        outcomes = judge_each(context, manifests, namespace=namespace, base=base, progress=progress)
        revised = {} if context.blind else judge_together(context, manifests, outcomes)
        return [faults.get(index) or revised.get(index, outcome) for index, outcome in enumerate(outcomes)]

    def adjust(self, findings: Iterable[Finding]) -> tuple[Finding, ...]:
        """Applies the severities that the settings give."""
        return self.settings.adjust(findings)

    def mode(self, namespace: str) -> Mode:
        return self.context().mode(namespace)

    def unchecked(self) -> list[str]:
        """Names what the view lacks that could change any verdict."""
        return self.context().unchecked()
