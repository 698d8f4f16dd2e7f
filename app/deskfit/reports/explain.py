"""Why a pod or a workload gets no node, or where it would go."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from deskfit.admission.candidates import Seat
from deskfit.admission.select_gpu import choose, new_pod_for
from deskfit.apiserver.preparation import prepare
from deskfit.checks.evaluation import evaluate
from deskfit.checks.judging import judge
from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json
from deskfit.model.findings import Bounds, Finding, Judgement, RuleId, Severity, Verdict
from deskfit.model.names import PROFILE_LABEL, REVISION_HASH, TEMPLATE_HASH
from deskfit.model.pod_info import Owner, PodInfo, parse_pod_info
from deskfit.model.pods import DEFAULT_SCHEDULER, PodShape
from deskfit.model.waiting import scheduler_refusal, without_gate
from deskfit.model.workloads import Workload, parse_workload
from deskfit.profiles.choices import Choice
from deskfit.profiles.record import read_record
from deskfit.reports.attempt import Attempt, attempt
from deskfit.reports.drift import hints_for, injection_fault
from deskfit.reports.existing_pod import after_admission, missing_claims, with_own_claims
from deskfit.reports.pending import beside_a_seat, missed_seats
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.pending import places_in_queue
from deskfit.solver.problem import UNLIMITED
from deskfit.solver.simulation import one_placement
from deskfit.workloads.replica_fit import ReplicaFit

_ABOUT_ADMISSION = (RuleId.PENDING_BESIDE_SEAT, RuleId.OUTDATED_PROFILE, RuleId.NOT_INJECTED, RuleId.GPU_FALLBACK)


class GpuChoice(NamedTuple):
    """One of the GPUs that a profile offers a replica."""

    tier: int
    resource: str
    description: str
    nodes: int  # how many could take the replica with this GPU
    taken: bool


class Turn(NamedTuple):
    """One replica's turn in the scheduler."""

    number: int  # from 1
    by_choice: list[FilterResults]  # the fleet as the replica finds it, under each choice of GPU that it has


@dataclass(frozen=True)
class Explanation:
    judgement: Judgement
    attempt: Attempt | None = None  # None if no pod would reach the default scheduler
    pod: str | None = None  # the Pending pod that made the attempt
    replica: int | None = None  # or else, the number of the replica that would make it
    held: tuple[str, ...] = ()  # what stops it whatever the nodes say
    node: str | None = None  # of a Pod that has one
    owner: Judgement | None = None  # of a Pod's workload, to which the fixes belong
    scheduler: str | None = None  # what the real scheduler said when it last refused the Pending pod
    choices: tuple[GpuChoice, ...] = ()  # of the replica; empty if it has only one
    queue_place: int | None = None  # of a queued Pod, among those of its profile

    @property
    def own_findings(self) -> list[Finding]:
        """The findings about how an existing Pod was admitted, which are not also those of its workload."""
        return [finding for finding in self.judgement.findings if finding.rule in _ABOUT_ADMISSION]

    def to_json(self) -> Json:
        who = {"pod": self.pod, "replica": self.replica, "held": list(self.held)}
        return {
            **self.judgement.to_json(),
            "node": self.node,
            "queuePlace": self.queue_place,
            "scheduler": self.scheduler,
            "choices": [choice._asdict() for choice in self.choices],
            "owner": self.owner.to_json() if self.owner else None,
            "attempt": who | self.attempt.to_json() if self.attempt else None,
        }


def explain_manifest(context: Context, manifest: Json, namespace: str = "default") -> Explanation:
    """Explains a workload that is yet to be applied. Raises InvalidObject."""
    return _explain(context.with_new_budget(), parse_workload(manifest, namespace))


def explain_pod(context: Context, manifest: Json, owner: Json | None = None) -> Explanation:
    """Explains a Pod of the cluster that has not finished. `owner` is the workload that made it, if known."""
    pod = parse_pod_info(manifest)
    assert pod
    history = context.settings.adjust(_since_admission(context, pod))
    if pod.node:
        placed = Judgement("Pod", pod.namespace, pod.name, 1, Bounds(1, 1), Verdict.FITS, findings=history)
        return Explanation(placed, node=pod.node)
    found = _explain(
        after_admission(context.with_new_budget(), pod), parse_workload(with_own_claims(without_gate(manifest)))
    )
    if place := places_in_queue(context.fleet).get((pod.namespace, pod.name)):
        queued = f"it is number {place} in the queue of profile {pod.labels.get(PROFILE_LABEL)}, and starts in its turn"
        found = replace(found, held=(queued, *found.held), queue_place=place)
    if unclaimed := tuple(missing_claims(context.fleet, manifest)):
        found = replace(found, held=(*unclaimed, *found.held))
    return replace(
        found,
        judgement=replace(found.judgement, findings=(*history, *found.judgement.findings)),
        pod=pod.name,
        replica=None,
        owner=_judge_running(context, owner) if owner else None,
        scheduler=scheduler_refusal(manifest),
    )


def _since_admission(context: Context, pod: PodInfo) -> Iterator[Finding]:
    """How a Pod differs from the one that its profile would make now."""
    if (name := pod.labels.get(PROFILE_LABEL)) is None:
        return
    known = context.fleet.pods.get(pod.namespace, pod.name)
    if known and not pod.node and (missed := missed_seats(context, [known])):
        yield beside_a_seat(f"pod {pod.name}", *missed.values())
    record = read_record(pod.applied)
    if fault := injection_fault(context, pod, name):
        rule, severity, message = fault
        yield Finding(rule, severity, (), f"pod {pod.name} was {message}", hints=hints_for(rule))
    elif record and record.tier and (profile := context.profiles.get(name)) and record.tier < len(profile.spec.tiers):
        got = context.injector.describe(profile, Choice(record.tier, record.resource))
        yield Finding(RuleId.GPU_FALLBACK, Severity.NOTE, (), f"pod {pod.name} got fallback {record.tier}: {got}")


def explain_workload(context: Context, manifest: Json, pending: Json | None) -> Explanation:
    """Explains a workload of the cluster, by way of one of its Pending pods if it has any."""
    if pending:
        found, judgement = explain_pod(context, pending), _judge_running(context, manifest)
        return replace(found, judgement=replace(judgement, findings=(*found.own_findings, *judgement.findings)))
    workload = parse_workload(manifest)
    return _explain(context.with_new_budget(), workload, _as_it_runs(context.fleet, workload))


def first_pending(fleet: Fleet, namespace: str, owner: Owner) -> str | None:
    return min((pod.name for pod in _pods_of(fleet, namespace, owner) if not pod.node), default=None)


def _pods_of(fleet: Fleet, namespace: str, owner: Owner) -> list[PodInfo]:
    return [pod for pod in fleet.pods.each(fleet.pods.owned_by(namespace, owner)) if not pod.terminating]


def _judge_running(context: Context, manifest: Json) -> Judgement:
    old = _as_it_runs(context.fleet, parse_workload(manifest))
    return judge(context.with_new_budget(), manifest, "default", old)


def _as_it_runs(fleet: Fleet, workload: Workload) -> Json | None:
    """Returns the workload scaled to its pods that have nodes, so the rest are a scale-up. None during a rollout."""
    pods = [pod for owner in workload.pod_owners for pod in _pods_of(fleet, workload.namespace, owner)]
    revisions = {pod.labels.get(TEMPLATE_HASH) or pod.labels.get(REVISION_HASH) for pod in pods}
    bound = sum(bool(pod.node) for pod in pods)
    if not pods or len(revisions) > 1 or workload.replicas_path != ("spec", "replicas"):
        return None
    return {**workload.manifest, "spec": {**workload.spec, "replicas": bound}}


def _explain(context: Context, workload: Workload, old: Json | None = None) -> Explanation:
    judgement = judge(context, workload.manifest, workload.namespace, old)
    if not workload.replicas:  # asleep, so the question is where it goes when it wakes
        workload, old = replace(workload, replicas=1), None
    check = evaluate(context, workload, parse_workload(old) if old else None, rollout=False).check
    fit = check.fit
    if fit is None or not fit.wanted or fit.pod.scheduler != DEFAULT_SCHEDULER:
        return Explanation(judgement)
    excluded = check.profile.exclusions() if check.profile else []
    if workload.adapter.per_node:
        return Explanation(judgement, attempt(excluded, fit.now, fit.among), held=tuple(_holds(fit, fit.now)))
    turn = first_unplaced(fit)
    filtered = turn.by_choice[0]
    choices: tuple[GpuChoice, ...] = ()
    if check.profile and fit.choices:
        profile, offered = context.profiles[check.profile.name], [choice for choice, _ in fit.resolved.choices]
        taken = _taken(context, fit, turn)
        filtered, excluded = turn.by_choice[offered.index(taken)], context.injector.exclusions(profile, taken)
        choices = tuple(
            GpuChoice(*choice, context.injector.describe(profile, choice), _open_nodes(each), choice == taken)
            for choice, each in zip(offered, turn.by_choice, strict=True)
        )
    held = tuple(_holds(fit, filtered))
    return Explanation(judgement, attempt(excluded, filtered), replica=turn.number, held=held, choices=choices)


def _open_nodes(filtered: FilterResults) -> int:
    return int(filtered.problems()[0].open_rows().sum())


def _taken(context: Context, fit: ReplicaFit, turn: Turn) -> Choice:
    """Returns the replica's choice: the webhook's own, unless the replica sees another fleet than a new Pod would."""
    offered = [choice for choice, _ in fit.resolved.choices]
    usable = [choice for choice, each in zip(offered, turn.by_choice, strict=True) if _open_nodes(each)]
    if turn.number == 1 and not fit.scenario.without:
        new_pod = new_pod_for(context, prepare(context, fit.resolved.workload))
        chosen = choose(new_pod) if new_pod else None
        choice = chosen.injection.choice if chosen else None
        # The claims of a StatefulSet's ordinal can close what looked free.
        if chosen and choice in offered and (choice in usable or chosen.seat is not Seat.FREE):
            return chosen.injection.choice
    return usable[0] if usable else next(choice for choice, pod in fit.resolved.choices if pod is fit.resolved.pod)


def _holds(fit: ReplicaFit, filtered: FilterResults) -> Iterator[str]:
    if fit.pod.gated:
        yield "a scheduling gate keeps the pod out of the scheduler's queue"
    yield from filtered.volumes.blocked
    for claim in fit.claims_in_use:
        yield f"claim {claim} is ReadWriteOncePod, and another pod holds it"
    if fit.scoring_fails:
        yield "a preferred node term cannot be parsed, so scoring fails"
    for allowance in fit.allowances:
        if allowance.now < fit.wanted:
            yield f"quota {allowance.quota} admits {allowance.now} of the pods, by {allowance.key}"


def first_unplaced(whole: ReplicaFit) -> Turn:
    """Returns the turn of the first replica that gets no node, or if one run places all, the first that needs one."""
    fit = whole.rest if whole.rest.wanted else whole.from_scratch
    turn = _fill(fit) if fit.on_nodes.at_least < fit.wanted else None
    turn = turn or Turn(1, [FilterResults(fit.scenario, pod) for pod in _batches(fit)[0][1]])
    return turn._replace(number=turn.number + whole.wanted - fit.wanted)


def _batches(fit: ReplicaFit) -> list[tuple[int, list[PodShape]]]:
    """Consecutive replicas whose volumes allow the same nodes, with their pod under each choice."""
    pods = [choice.pod for choice in fit.choices] or [fit.pod]
    own = [
        (run.size, [replace(pod, claims=(*pod.claims, *run.claims), planned_claims=run.claims) for pod in pods])
        for run in fit.ordinals
    ]
    return own or [(fit.wanted, pods)]


def _fill(fit: ReplicaFit) -> Turn | None:
    scenario, fleet = fit.scenario, fit.scenario.fleet
    # Where replicas run already is the likeliest placement.
    score = np.isin(np.arange(fleet.nodes.size), fleet.pods.node_of[list(scenario.without)]).astype(np.int64)
    admitted = [min([UNLIMITED, *(entry.now for entry in choice.allowances)]) for choice in fit.choices] or [UNLIMITED]
    placed = 0
    for size, pods in _batches(fit):
        wanted = placed + size
        for index, pod in enumerate(pods):
            filtered = FilterResults(scenario, pod)
            number = 0 if filtered.volumes.blocked else min(wanted - placed, admitted[index])
            stand_ins = _stand_ins(fit, pod, placed, one_placement(fleet.nodes, filtered.problems()[0], number, score))
            scenario = scenario.assume(pods=stand_ins)
            placed += len(stand_ins)
            admitted[index] -= len(stand_ins)
        if placed < wanted:
            return Turn(placed + 1, [FilterResults(scenario, pod) for pod in pods])
    return None


def _stand_ins(fit: ReplicaFit, pod: PodShape, before: int, slots: list[int]) -> list[PodInfo]:
    found = []
    for number, slot in enumerate(sorted(slots), before + 1):
        node = fit.scenario.fleet.nodes.records[slot]
        assert node
        name = f"{fit.resolved.workload.name} (replica {number})"  # no real pod's name has a space
        found.append(pod.on_node(node.name, name, Owner("Pod", name)))
    return found
