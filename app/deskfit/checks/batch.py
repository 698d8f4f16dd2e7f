"""Judges a set of manifests that will be applied together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from deskfit.checks.evaluation import evaluate
from deskfit.checks.judging import judge
from deskfit.checks.scaling import judge_autoscaler
from deskfit.context import Context
from deskfit.fleet.bits import Column
from deskfit.model.fields import InvalidObject, Json, get_str, identity
from deskfit.model.findings import Bounds, Finding, Judgement, RuleId, Severity, Verdict
from deskfit.model.pod_info import Owner
from deskfit.model.workloads import Workload, is_autoscaler, makes_pods, parse_autoscaler
from deskfit.model.wrapped import profile_labels
from deskfit.scheduler.plugins.inter_pod_affinity import selects
from deskfit.workloads.replica_fit import ReplicaFit

Judged = Judgement | InvalidObject | None
_Key = tuple[str, str, str]
_MOST_TARGET_NODES = 64
# The rules of the findings that say why replicas get no node.
_SHORTFALL_RULES = {
    RuleId.AFFINITY_UNSATISFIED,
    RuleId.BLOCKED_BY_PODS,
    RuleId.DEVICE_UNAVAILABLE,
    RuleId.HOST_PORT_CONFLICT,
    RuleId.INSUFFICIENT_RESOURCES,
    RuleId.NEEDS_SCALE_UP,
    RuleId.NODE_UNAVAILABLE,
    RuleId.NO_ELIGIBLE_NODE,
    RuleId.SPREAD_UNSATISFIABLE,
    RuleId.TOO_FEW_DOMAINS,
    RuleId.UNTOLERATED_TAINT,
    RuleId.VOLUME_CONFLICT,
}


def judge_each(
    context: Context,
    manifests: Sequence[Json],
    *,
    namespace: str = "default",
    base: Sequence[Json] = (),
    progress: Callable[[], object] | None = None,
) -> list[Judged]:
    """Judges each manifest alone. Its outcome is a judgement, an InvalidObject, or None if it is not judged."""
    current, earlier = _by_key(manifests, namespace), _by_key(base, namespace)
    outcomes: list[Judged] = []
    for manifest in manifests:
        try:
            outcomes.append(_judge(context.with_new_budget(), manifest, namespace, current, earlier))
        except InvalidObject as error:
            outcomes.append(error)
        if progress:
            progress()
    return outcomes


def _key(manifest: Json, namespace: str) -> _Key:
    return get_str(manifest, "kind", ()), *identity(manifest, namespace)


def _by_key(manifests: Sequence[Json], namespace: str) -> dict[_Key, Json]:
    found = {}
    for manifest in manifests:
        try:
            found[_key(manifest, namespace)] = manifest
        except InvalidObject:
            continue
    return found


def _judge(
    context: Context, manifest: Json, namespace: str, current: dict[_Key, Json], earlier: dict[_Key, Json]
) -> Judged:
    if is_autoscaler(manifest):
        scaler = parse_autoscaler(manifest, namespace)
        target = current.get((scaler.target_kind, scaler.namespace, scaler.target_name))
        return judge_autoscaler(
            context, manifest, target, namespace=namespace, old=earlier.get(_key(manifest, namespace))
        )
    if makes_pods(manifest) or any(one.profile not in context.profiles for one in profile_labels(manifest)):
        return judge(context, manifest, namespace, earlier.get(_key(manifest, namespace)))
    return None


def without_shortfall(judgement: Judgement) -> list[Finding]:
    return [finding for finding in judgement.findings if finding.rule not in _SHORTFALL_RULES]


class AffinityTargets:
    """Judges a workload again if its pod affinity waits for another, with that target on each node it could get."""

    def __init__(self, context: Context, judged: dict[int, tuple[Workload, Judgement]]) -> None:
        self._context, self._judged = context, judged
        self._fits: dict[int, ReplicaFit | None] = {}

    def revised(self) -> dict[int, Judgement]:
        found = {}
        for index, (_, judgement) in self._judged.items():
            follower = self._fit(index) if judgement.verdict is Verdict.WAITS else None
            if follower and follower.pod.affinity and (target := self._target_of(index, follower)):
                found[index] = self._beside(judgement, follower, target)
        return found

    def _fit(self, index: int) -> ReplicaFit | None:
        if index not in self._fits:
            result = evaluate(self._context.with_new_budget(), self._judged[index][0], rollout=False)
            self._fits[index] = result.check.fit if result.counted else None
        return self._fits[index]

    def _target_of(self, index: int, follower: ReplicaFit) -> ReplicaFit | None:
        fleet, terms = self._context.fleet, follower.pod.affinity
        for other, (_, judgement) in self._judged.items():
            allowed = other != index and judgement.verdict is not Verdict.IMPOSSIBLE
            fit = self._fit(other) if allowed and judgement.placed.at_least else None
            if fit and all(selects(fleet, term, fit.pod.namespace, fit.pod.labels) for term in terms):
                return fit
        return None

    def _beside(self, judgement: Judgement, follower: ReplicaFit, target: ReplicaFit) -> Judgement:
        landings = list(islice(_landings(target), _MOST_TARGET_NODES + 1))
        if not landings:
            return judgement
        complete, workload = len(landings) <= _MOST_TARGET_NODES, follower.resolved.workload
        results = [self._judge(workload, target, placed) for placed in (landings if complete else landings[:1])]
        worst = min(results, key=lambda result: result.placed)
        most = max(result.placed.at_most for result in results)
        if not complete or target.wanted > 1:
            most = max(most, follower.most_in(replace(follower.scenario, targets_arrive=True)))
        placed = Bounds(worst.placed.at_least if complete else 0, most)
        if placed.at_least < judgement.replicas == most and worst.verdict is not Verdict.MAY_FIT:
            about = f"{target.resolved.workload.kind} {target.resolved.workload.name}"
            message = f"whether all replicas fit depends on where {about}, their affinity's target, lands"
            depends = Finding(RuleId.ORDER_DEPENDENT, Severity.WARNING, follower.resolved.spec_path, message)
            findings = (*self._context.settings.adjust([depends]), *without_shortfall(judgement))
            worst = replace(judgement, verdict=Verdict.MAY_FIT, findings=findings)
        return replace(worst, placed=placed)

    def _judge(self, follower: Workload, target: ReplicaFit, placed: Column) -> Judgement:
        fleet, workload = self._context.fleet, target.resolved.workload
        owner = Owner(workload.kind, workload.name)
        homes = filter(None, (fleet.nodes.records[slot] for slot in np.flatnonzero(placed).tolist()))
        # No real pod's name has a space.
        pods = [target.pod.on_node(home.name, f"{owner.name} on {home.name}", owner) for home in homes]
        beside = self._context.on(target.scenario.assume(pods=pods).fleet)
        return judge(beside.with_new_budget(), follower.manifest, follower.namespace)


def _landings(target: ReplicaFit) -> Iterator[Column]:
    """Yields, for each node that the target's first pod can get, the nodes then sure to have one of its pods."""
    room = target.problem.room
    if target.resolved.workload.adapter.per_node and target.placed.at_least == target.wanted:
        yield room
        return
    for home in np.flatnonzero(target.problem.open_rows()):
        yield (np.arange(len(room)) == home).astype(np.int64)
