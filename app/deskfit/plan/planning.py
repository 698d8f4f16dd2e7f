"""Answers a question about wanted desktops and nodes that come or go. The engine's fleet is never written to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

from deskfit.checks.seats import ProfileSeats, left_now
from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.fields import InvalidObject, Json
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.model.wording import counted, listed
from deskfit.model.workloads import is_workload, parse_workload
from deskfit.plan.additions import add_nodes
from deskfit.plan.disruption import Disruption, Replacements
from deskfit.plan.node_selection import BadQuestion, select_nodes, suggestion
from deskfit.plan.pod_sets import AppliedWorkload, PodSet, replicas_of, wanted_desktops
from deskfit.plan.recreation import Lookup, nothing_known
from deskfit.plan.results import Displaced, FreeSeats, Outcome, Plan, PlanVerdict, Undrainable, Wanted
from deskfit.plan.waves import Drain, schedule
from deskfit.scheduler.pending import places_in_queue

MOST_WANTED = 100_000
_UNKNOWN_VOLUMES = ("the volumes of some claims",)
_WORST_FIRST = (PlanVerdict.FALLS_SHORT, PlanVerdict.UNKNOWN, PlanVerdict.MAY_FIT, PlanVerdict.FITS)
Draw = Callable[[Context], Json] | None


@dataclass(frozen=True, kw_only=True)
class Question:
    """What to plan. `lose` and `drain` take `node/NAME` or label selectors; `add` takes a pool or `node/NAME`."""

    manifests: Sequence[Json] = ()
    want: Mapping[str, int] = field(default_factory=dict)
    lose: Sequence[str] = ()
    drain: Sequence[str] = ()
    add: Mapping[str, int] = field(default_factory=dict)
    waves: bool = False
    namespace: str | None = None  # of the wanted desktops, and of manifests that name none


class BadManifest(ValueError):
    def __init__(self, index: int, error: InvalidObject) -> None:
        super().__init__(str(error))
        self.index, self.error = index, error


class _Line(NamedTuple):
    """One entry of `wanted`."""

    pod_sets: list[PodSet]
    profile: str | None = None
    replicas: AppliedWorkload | None = None


def make_plan(
    context: Context,
    question: Question,
    lookup: Lookup = nothing_known,
    progress: Callable[[int, int], object] = lambda _done, _total: None,
    draw: Draw = None,
) -> Plan:
    """Answers a question. `draw` maps the cluster before and after. Raises BadQuestion or BadManifest."""
    _check(context, question)
    lost, drained = (
        union(select_nodes(context.fleet.nodes, text, option) for text in texts)
        for option, texts in (("lose", question.lose), ("drain", question.drain))
    )
    drained &= ~lost
    fleet, faults = context.fleet.with_manifests(question.manifests, question.namespace or "default")
    for index, fault in faults.items():
        raise BadManifest(index, fault)
    fleet, added, notes = add_nodes(fleet, question.add)
    if lost_too := union(select_nodes(fleet.nodes, text, "lose") for text in question.lose) & ~lost:
        lost |= lost_too
        notes.append(f"--lose also matches {counted(lost_too.bit_count(), 'added node')}, so they are lost too")
    changed = context.on(fleet)
    lines = list(_lines(changed, question))
    replacements = Replacements(changed, lookup)
    wanted = [pod_set for line in lines for pod_set in line.pod_sets]
    replaced = [pod for line in lines if line.replicas for pod in line.replicas.leaving]

    def drain(fleet: Fleet, nodes: Bits, also: Sequence[PodInfo] = ()) -> Disruption:
        return Disruption(replacements, fleet, lost=lost, drained=nodes, wanted=wanted, replaced=replaced, also=also)

    if question.waves and drained:
        result = _in_waves(
            context, lines, fleet, drained, drain, lambda done: progress(done, drained.bit_count()), draw
        )
    else:
        result = _answer(context, lines, drain(fleet, drained), draw)
    unlisted = ["disruption budgets"] if drained and kinds.DISRUPTION_BUDGET.name not in fleet.listed else []
    if result.verdict is not PlanVerdict.FITS and fleet.pools:
        pools = listed(pool.name for pool in fleet.pools.values())
        notes.append(f"nodes that an autoscaler would add to pool {pools} are not counted; try them with --add")
    return replace(
        result,
        lost=_names(fleet, lost),
        drained=_names(fleet, drained),
        added=tuple(added),
        notes=(*result.notes, *notes),
        unchecked=(*changed.unchecked(), *unlisted, *result.unchecked),
    )


def describe_pending(context: Context, lookup: Lookup) -> list[Displaced]:
    """Lists the Pending desktops, each with what keeps it waiting."""
    state = Disruption(Replacements(context, lookup), context.fleet)
    places, found = places_in_queue(context.fleet), []
    for pod in sorted(state.pending, key=lambda pod: places.get(pod.key, 0)):
        if PROFILE_LABEL in pod.labels:
            one, place = state.describe(pod), places.get(pod.key)
            found.append(replace(one, reason=f"number {place} in the queue; {one.reason}") if place else one)
    return found


def _check(context: Context, question: Question) -> None:
    for option, texts in (
        ("want", question.want),
        ("add", question.add),
        ("lose", question.lose),
        ("drain", question.drain),
    ):
        if not all(isinstance(text, str) for text in texts):
            raise BadQuestion(option, "takes names as strings")
    for name in question.want:
        if name not in context.profiles:
            raise BadQuestion("want", f"there is no profile {name!r}; {suggestion(name, context.profiles)}")
    for option, amounts in (("want", question.want), ("add", question.add)):
        for name, number in amounts.items():
            if type(number) is not int or number < 0:
                raise BadQuestion(option, f"the number for {name} must be a whole number, 0 or more")
    if sum(question.want.values()) > MOST_WANTED:
        raise BadQuestion("want", f"at most {MOST_WANTED:,} desktops can be planned")
    if question.waves and not question.drain:
        raise BadQuestion("waves", "needs nodes to drain")


def _names(fleet: Fleet, nodes: Bits) -> tuple[str, ...]:
    return tuple(sorted(node.name for node in fleet.nodes.each(nodes)))


def _lines(context: Context, question: Question) -> Iterator[_Line]:
    for name, count in question.want.items():
        yield _Line([wanted_desktops(context, name, count, question.namespace)] if count else [], name)
    # Of a workload that is given twice, the last counts.
    workloads: dict[tuple[str, str, str], AppliedWorkload] = {}
    for index, manifest in enumerate(question.manifests):
        try:
            if is_workload(manifest):
                workload = parse_workload(manifest, question.namespace or "default")
                workloads[workload.kind, workload.namespace, workload.name] = replicas_of(context, workload, wake=True)
        except InvalidObject as error:
            raise BadManifest(index, error) from None
    for replicas in workloads.values():
        yield _Line(replicas.pod_sets, replicas.profile, replicas)


def _wanted(line: _Line, state: Disruption) -> Wanted:
    solution, pod_sets = state.solution, line.pod_sets
    workload, ordered = (line.replicas.workload, line.replicas.ordered) if line.replicas else (None, False)
    placed = solution.placed(pod_sets, ordered=ordered)
    likely = min(max(solution.likely(pod_sets, ordered=ordered), placed.at_least), placed.at_most)
    on_fallback = sum(one.variants[index].tier > 0 for one in pod_sets for _, index in solution.landings[one])
    return Wanted(
        profile=line.profile,
        count=sum(one.count for one in pod_sets),
        placed=placed,
        likely=likely,
        likely_on_fallback=min(on_fallback, likely),
        reason=state.reasons.of(pod_sets),
        namespace=workload.namespace if workload else next((one.namespace for one in pod_sets), ""),
        kind=workload.kind if workload else None,
        name=workload.name if workload else None,
    )


def _answer(context: Context, lines: list[_Line], state: Disruption, draw: Draw) -> Plan:
    solution, needed = state.solution, state.needed
    state.reasons.names = {one: line.replicas.title for line in lines if line.replicas for one in line.pod_sets}
    wanted = tuple(_wanted(line, state) for line in lines)
    displaced = tuple(map(state.describe, state.displaced))
    blocked = sum(pod.key not in state.pod_set_of for pod in state.displaced)
    alone = sum(one.count - one.placed.at_most for one in wanted)
    shortfall = max(solution.shortfall(needed).pods, alone) + blocked
    unsure = [one for one in needed if solution.at_least([one]) < one.count]
    if shortfall:
        verdict = PlanVerdict.FALLS_SHORT
    elif any(map(solution.is_unknown, needed)):
        verdict = PlanVerdict.UNKNOWN
    else:
        verdict = PlanVerdict.FITS if state.all_placed else PlanVerdict.MAY_FIT
    likely = sum(one.count - one.likely for one in wanted) + sum(one.likely_node is None for one in displaced)
    after = cache(lambda: context.on(state.likely_fleet()))
    return Plan(
        verdict=verdict,
        shortfall=shortfall,
        likely_shortfall=0 if verdict is PlanVerdict.FITS else max(likely, shortfall),
        wanted=wanted,
        displaced=displaced,
        pending=tuple(map(state.describe, state.pending)),
        competition=tuple(state.reasons.competition(unsure, context.hardware)),
        seats=tuple(FreeSeats(name, _free(context, name), _free(after(), name)) for name in sorted(context.profiles)),
        notes=("the pods are too varied to bound in full, so `atLeast` may be low",) * solution.lower.out_of_budget,
        unchecked=_UNKNOWN_VOLUMES * solution.builder.has_unknown_volumes,
        maps=(draw(context), draw(after())) if draw else (),
    )


def _free(context: Context, profile: str) -> int:
    seats = ProfileSeats(context, profile)
    return seats.now().count(left_now)


def _in_waves(
    context: Context,
    lines: list[_Line],
    fleet: Fleet,
    drained: Bits,
    drain: Drain,
    progress: Callable[[int], object],
    draw: Draw,
) -> Plan:
    """Plans a drain in waves. The figures for the wanted pods and the seats are those during the first wave."""
    found = schedule(fleet, drained, drain, progress)
    states = [state for _, state in (*found.waves, *found.refused)]
    names = found.waves[0][0].nodes if found.waves else [found.refused[0][0].name]
    first = _answer(context, lines, drain(fleet, union(map(fleet.nodes.named, names))), draw)
    displaced = {(one.namespace, one.name): one for state in states for one in state.displaced}
    verdicts = [PlanVerdict.FITS if wave.certain else PlanVerdict.MAY_FIT for wave, _ in found.waves]
    undrainable, shortfall = [], 0
    for node, state in found.refused:
        stuck = [one for one in state.displaced if one.outcome is not Outcome.MOVES]
        unsure = PlanVerdict.UNKNOWN if state.is_unknown else PlanVerdict.MAY_FIT
        verdicts.append(PlanVerdict.FALLS_SHORT if state.shortfall else unsure)
        shortfall = max(shortfall, state.shortfall)
        if stuck:
            pod = min(stuck, key=lambda one: one.outcome is Outcome.MAY_MOVE)
            more = f" and {counted(len(stuck) - 1, 'other')}" if stuck[1:] else ""
            reason = f"{pod.namespace}/{pod.name}{more}: {pod.reason}"
        else:
            reason = "the wanted desktops are not sure of a node without it"
        undrainable.append(Undrainable(node.name, reason))
    return replace(
        first,
        verdict=min(verdicts, key=_WORST_FIRST.index),
        shortfall=shortfall,
        likely_shortfall=max(shortfall, first.likely_shortfall),
        displaced=tuple(displaced[key] for key in sorted(displaced)),
        unchecked=_UNKNOWN_VOLUMES * any(state.has_unknown_volumes for state in states),
        waves=tuple(wave for wave, _ in found.waves),
        undrainable=tuple(undrainable),
    )
