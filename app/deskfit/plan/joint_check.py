"""`check` on many manifests: what the workloads do to each other's room and spreads."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from deskfit.autoscaler.node_templates import may_grow_unseen
from deskfit.autoscaler.scale_up import can_grow
from deskfit.checks.batch import AffinityTargets, Judged, without_shortfall
from deskfit.checks.evaluation import evaluate
from deskfit.context import Context
from deskfit.model.fields import Json, Path
from deskfit.model.findings import Finding, Judgement, RuleId, Severity, Verdict
from deskfit.model.pods import PodShape
from deskfit.model.wording import counted, listed
from deskfit.model.workloads import (
    Workload,
    is_workload,
    parse_workload,
)
from deskfit.plan.disruption import Disruption, Replacements
from deskfit.plan.pod_sets import AppliedWorkload, PodSet, replicas_of
from deskfit.plan.recreation import nothing_known
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import TooMuchWork
from deskfit.solver.joint_problem import PodGroup
from deskfit.solver.simulation import can_be_starved
from deskfit.workloads.replica_fit import ReplicaFit

# Each suspect costs a simulation.
_MOST_SUSPECTS = 12
_PLACEABLE = (Verdict.FITS, Verdict.MAY_FIT)
_HINT = "deskfit plan on the same manifests gives the figures for each"


class _Member(NamedTuple):
    judgement: Judgement
    replicas: AppliedWorkload

    @property
    def path(self) -> Path:
        workload = self.replicas.workload
        return workload.replicas_path or (*workload.template_path, "spec")


class JointCheck:
    """Revises the judgements of workloads that are applied together. Each is keyed by its manifest's index."""

    def __init__(self, context: Context, judged: dict[int, tuple[Workload, Judgement]]) -> None:
        self._context = context
        self._members = {
            index: _Member(judgement, replicas_of(context.with_new_budget(), workload, wake=False))
            for index, (workload, judgement) in judged.items()
            if not workload.runs_in_waves  # its pods finish, and make room
        }

    def revised(self) -> dict[int, Judgement]:
        self._count_on_shared_spreads()
        present = {
            index: one for index, one in self._members.items() if one.judgement.verdict is not Verdict.IMPOSSIBLE
        }
        judgements = {index: one.judgement for index, one in self._members.items()}
        if sum(bool(one.replicas.pod_sets) for one in present.values()) > 1:
            for index, finding in _Rivalry(self._context, self._state(list(present.values())), present).findings():
                findings = (*self._context.settings.adjust([finding]), *judgements[index].findings)
                judgements[index] = replace(judgements[index], findings=findings)
        return judgements

    def _state(self, members: list[_Member]) -> Disruption:
        wanted = [pod_set for one in members for pod_set in one.replicas.pod_sets]
        replaced = [pod for one in members for pod in one.replicas.leaving]
        replacements = Replacements(self._context, nothing_known)
        state = Disruption(replacements, self._context.fleet, wanted=wanted, replaced=replaced, with_pending=False)
        state.reasons.names = {pod_set: one.replicas.title for one in members for pod_set in one.replicas.pod_sets}
        return state

    def _count_on_shared_spreads(self) -> None:
        """Judges a workload again if others can raise its spread's minimum, as when only they can use a zone."""
        for index, member in self._members.items():
            if member.judgement.verdict in (Verdict.WAITS, Verdict.IMPOSSIBLE) and (helpers := self._helpers(member)):
                self._members[index] = member._replace(judgement=self._helped(member, helpers))

    def _helpers(self, member: _Member) -> list[_Member]:
        own = _first_pod(member)
        if own is None or not own.hard_spreads:
            return []
        return [
            other
            for other in self._members.values()
            if other is not member and (pod := _first_pod(other)) and pod.namespace == own.namespace
            if any(spread.counts(pod.labels) for spread in own.hard_spreads)
        ]

    def _helped(self, member: _Member, helpers: list[_Member]) -> Judgement:
        """Judges a workload as if its helpers' replicas all landed where they raise its spread's minimum most."""
        judgement, context = member.judgement, self._context.with_new_budget()
        alone = evaluate(context, member.replicas.workload, rollout=False)
        if not alone.counted or (fit := alone.check.fit) is None:
            return judgement
        lift = sum(one.judgement.replicas for one in helpers)
        looser = ReplicaFit(
            fit.scenario, fit.resolved.with_pods(lambda pod: _with_more_skew(pod, lift)), fit.transition
        )
        now, at_best = looser.placed.at_most, looser.ever(unknown_growth=may_grow_unseen(context, fit.best))
        placed = judgement.placed._replace(at_most=max(judgement.placed.at_most, now))
        if now < judgement.replicas and (at_best < judgement.replicas or judgement.verdict is Verdict.WAITS):
            unplaceable = min(judgement.unplaceable, judgement.replicas - min(at_best, judgement.replicas))
            return replace(judgement, placed=placed, unplaceable=unplaceable)
        verdict = Verdict.MAY_FIT if now == judgement.replicas else Verdict.WAITS
        when = "" if verdict is Verdict.MAY_FIT else "once there is room, and "
        names = listed((one.replicas.title for one in helpers), 3)
        message = f"all replicas fit only {when}if {names}, which their spread counts too, evens it out"
        finding = Finding(RuleId.ORDER_DEPENDENT, Severity.WARNING, member.path, message)
        findings = (*self._context.settings.adjust([finding]), *without_shortfall(judgement))
        return replace(judgement, placed=placed, verdict=verdict, unplaceable=0, findings=findings)


def _first_pod(member: _Member) -> PodShape | None:
    return next((pod for pod_set in member.replicas.pod_sets for pod, _ in pod_set.variants), None)


def _with_more_skew(pod: PodShape, lift: int) -> PodShape:
    return replace(pod, spreads=tuple(rule._replace(max_skew=rule.max_skew + lift) for rule in pod.spreads))


class _Rivalry:
    """Warns once of the total shortfall, and once for each group of workloads that fits only in some orders."""

    def __init__(self, context: Context, state: Disruption, members: dict[int, _Member]) -> None:
        self._context, self._solution, self._reasons, self._members = context, state.solution, state.reasons, members
        self._index_of = {pod_set: index for index, one in members.items() for pod_set in one.replicas.pod_sets}

    def _having(self, *verdicts: Verdict) -> list[PodSet]:
        """Lists the pod sets with one of these verdicts for which no autoscaler can add a node."""
        found = (one for one, index in self._index_of.items() if self._members[index].judgement.verdict in verdicts)
        return [one for one in found if not self._can_grow(one)]

    def _can_grow(self, pod_set: PodSet) -> bool:
        context = self._context.with_new_budget()
        if not context.fleet.pools and not may_grow_unseen(context):
            return False
        return can_grow(context, (FilterResults(Scenario.of(context), pod) for pod, _ in pod_set.variants))

    def findings(self) -> Iterator[tuple[int, Finding]]:
        placeable = self._having(*_PLACEABLE)
        pods, short = self._solution.shortfall(placeable)
        if pods:
            share = f"at least {pods} of their {counted(sum(one.count for one in placeable), 'new replica')}"
            message = f"these workloads fit one by one, but together {share} cannot get a node"
            yield self._warning(RuleId.NOT_TOGETHER, message, short or placeable)
        told = {self._solution.builder.group_of[one] for one in (short or placeable if pods else ())}
        suspects: dict[PodGroup, list[PodSet]] = {}
        for pod_set in self._having(Verdict.FITS):
            group = self._solution.builder.group_of[pod_set]
            if group not in told and not group.follows and self._solution.is_short(group):
                suspects.setdefault(group, []).append(pod_set)
        starved = [one for group in self._starved(list(suspects)) for one in suspects[group]]
        for rivals in self._groups(starved):
            least, total = self._solution.at_least(rivals), sum(one.count for one in rivals)
            share = f"{total - least} of {counted(total, 'replica')}" if least else counted(total, "replica")
            message = f"these workloads fit together only in some orders: up to {share} can be left without a node"
            yield self._warning(RuleId.ORDER_DEPENDENT, message, rivals)

    def _starved(self, suspects: list[PodGroup]) -> list[PodGroup]:
        """Returns the groups that some order leaves short. Unless GPUs alone decide, such an order must be found."""
        problem = self._solution.builder.problem
        plain = not any(one.has_rules for one in problem.groups)
        by_cards = [one for one in suspects if plain and all(option.pod_class.device for option in one.options)]
        others = sorted(set(suspects).difference(by_cards), key=lambda one: (problem.seats(one), suspects.index(one)))
        return by_cards + [one for one in others[:_MOST_SUSPECTS] if can_be_starved(problem, one)]

    def _groups(self, starved: list[PodSet]) -> list[list[PodSet]]:
        competitions = self._reasons.competition(starved, self._context.hardware)
        names_of = {name: one.names for one in competitions for name in one.names}
        groups: dict[tuple[str, ...], list[PodSet]] = {}
        for pod_set in starved:
            groups.setdefault(names_of.get(self._reasons.name(pod_set), ()), []).append(pod_set)
        return list(groups.values())

    def _warning(self, rule: RuleId, message: str, concerned: list[PodSet]) -> tuple[int, Finding]:
        """Builds a warning for the last of the workloads, which is the one to wait if they are applied in order."""
        indexes = sorted({self._index_of[one] for one in concerned})
        titles = listed((self._members[index].replicas.title for index in indexes), 5)
        competitions = self._reasons.competition(concerned, self._context.hardware)
        causes = [str(one) for one in competitions[:3]] or [self._reasons.of(concerned) or ""]
        details = (*filter(None, causes), f"at risk: {titles}" + f" ({len(indexes)} in all)" * (len(indexes) > 5))
        path = self._members[indexes[-1]].path
        return indexes[-1], Finding(rule, Severity.WARNING, path, message, details, hints=(_HINT,))


def judge_together(context: Context, manifests: Sequence[Json], outcomes: list[Judged]) -> dict[int, Judgement]:
    """Revises the judgements now that each workload has the others beside it. They are keyed by manifest index."""
    # The same workload given twice, as by two overlays, is not its own rival.
    distinct = {
        (outcome.kind, outcome.namespace, outcome.name): (index, outcome)
        for index, outcome in enumerate(outcomes)
        if isinstance(outcome, Judgement) and is_workload(manifests[index])
    }
    if len(distinct) < 2:
        return {}
    judged = {index: (parse_workload(manifests[index], one.namespace), one) for index, one in distinct.values()}
    revised: dict[int, Judgement] = {}
    # If one pod's rules are too costly to evaluate, it has been judged `unknown`, and the rest stand as they are.
    with suppress(TooMuchWork):
        revised |= AffinityTargets(context, judged).revised()
        judged = {index: (workload, revised.get(index, one)) for index, (workload, one) in judged.items()}
        revised |= JointCheck(context, judged).revised()
    return revised
