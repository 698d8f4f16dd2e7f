"""Decides how a workload's rollout ends, by its kind and strategy."""

from collections.abc import Collection
from dataclasses import replace
from itertools import islice

from deskfit.context import Context
from deskfit.fleet.bits import union
from deskfit.model.findings import Rollout
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.scheduler.devices.needs import charged_for_old_pods, is_claim_key
from deskfit.scheduler.pending import RefusedPods, filter_pending, open_nodes
from deskfit.solver.problem import AntiAffinity, Problem, totals
from deskfit.solver.rollout import Update, ending
from deskfit.workloads import old_pods
from deskfit.workloads.old_pods import holding_devices
from deskfit.workloads.replica_fit import ReplicaFit

_MOST_FILTERED = 24
_MOST_QUEUED = 256
_STEPS_PER_FILTERING = 20


def rollout_of(
    new: ReplicaFit, earlier: ReplicaFit | None, running: list[PodInfo], *, grows: bool = False
) -> Rollout | None:
    """Decides how the rollout ends. Returns None if there is no strategy, or the replicas cannot all be placed.

    The old pods are the running ones if there are any, else the earlier template's, else of the new pods' shape.
    """
    workload, replicas = new.resolved.workload, new.wanted
    strategy = workload.strategy
    if strategy is None or new.placed.at_most < replicas:
        return None
    if strategy.partition >= replicas:
        return Rollout.COMPLETES
    if strategy.recreate:
        return _if_all_fit(new)
    if not running and earlier is None and _has_a_spare_seat(new):
        return Rollout.COMPLETES
    found = _rolling(new, new.problem, earlier, running, grows=grows)
    if found is Rollout.COMPLETES and not _completes_surely(new, earlier, running):
        found = Rollout.UNCERTAIN
    if found is Rollout.STUCK and strategy.may_go_faster:
        return Rollout.UNCERTAIN
    if found is Rollout.UNCERTAIN and new.choices and not new.choices[0].allowances:
        # A pod that finds no seat waits on the first choice, unless a quota bars that. So that choice alone is enough.
        alone = ReplicaFit(new.scenario, replace(new.resolved, choices=()), new.transition)
        return Rollout.COMPLETES if rollout_of(alone, earlier, running) is Rollout.COMPLETES else found
    return found


def _has_a_spare_seat(new: ReplicaFit) -> bool:
    """Tells cheaply whether a seat is left once each replica has one. Only without quotas, claims or affinity."""
    pod, problem = new.pod, new.problem
    if new.allowances or new.ordinals or new.choices or pod.claims or pod.device_claims or pod.affinity:
        return False
    if new.resolved.workload.adapter.per_node or new.counted.surely(problem) is not problem:
        return False
    # A rule that does not select the new pods could still select the old ones.
    apart_by = {rule.key for rule in problem.anti_affinity}
    if any(term.key not in apart_by for term in pod.anti_affinity) or len(problem.spreads) != len(pod.hard_spreads):
        return False
    if new.exact_seats is None or min(new.exact_seats, new.counted.limit) <= new.wanted:
        return False
    for rule in new.simplified.spreads:  # each revision may spread on its own, so every domain needs the spare seat
        room = totals(rule.codes, new.simplified.room, len(rule.counts))
        if rule.too_few or not rule.binding.any() or room[rule.binding].min() <= new.wanted:
            return False
    return True


def _if_all_fit(new: ReplicaFit) -> Rollout:
    return Rollout.COMPLETES if new.placed.at_least == new.wanted else Rollout.UNCERTAIN


def _completes_surely(new: ReplicaFit, earlier: ReplicaFit | None, running: list[PodInfo]) -> bool:
    """Tells whether the rollout still completes with only the room that is certain."""
    surge, unavailable = new.resolved.workload.pace(new.wanted)
    if new.counted.limit < new.wanted + (not unavailable):
        return False
    sure = new.counted.surely(new.problem)
    if new.choices and surge:
        # A new pod gets its choice while old ones still hold their seats, and the seat that is freed may be another.
        at_once = min(2 * new.wanted, new.wanted + 2 * (surge + unavailable))
        if min(new.counted.limit, int(sure.room.sum())) < at_once:
            return False
    return sure is new.problem or (
        sure.spreads is new.problem.spreads and _rolling(new, sure, earlier, running) is Rollout.COMPLETES
    )


def _rolling(
    new: ReplicaFit, problem: Problem, earlier: ReplicaFit | None, running: list[PodInfo], *, grows: bool = False
) -> Rollout:
    """With `grows`, an autoscaler may add a node, so a lack of room is no proof."""
    workload, replicas = new.resolved.workload, new.wanted
    if running:
        old = old_pods.running_pods(new, problem, running)
    elif earlier:
        old = old_pods.earlier_template(new, problem, earlier)
    else:
        old = old_pods.same_shape(new, problem)
    old = holding_devices(old, new.all_results, earlier.pod if earlier else None, running)
    surge, unavailable = workload.pace(replicas)
    if workload.adapter.per_node:
        return _on_every_node(new, old) if surge else _if_all_fit(new)
    if any(run.volumes.places or run.volumes.zones for run in new.ordinals):
        # Each replica goes back to the place that it frees, unless a spread has closed it.
        return Rollout.UNCERTAIN if problem.spreads and _others_count(new) else _if_all_fit(new)
    update = Update(
        new=problem,
        rules=old.rules,
        old=old.placement,
        room_beside=old.room_beside,
        replicas=replicas,
        to_replace=replicas - (workload.strategy.partition if workload.strategy else 0),
        surge=surge,
        unavailable=unavailable,
    )
    admitted = _within_quota(new, update, earlier, running)
    alike = old.room_beside is None and not new.can_evict
    attached = new.multi_attach.rollout(problem, running or [(earlier or new).pod], replicas - unavailable, alike=alike)
    if Rollout.STUCK in (admitted, attached):
        return Rollout.STUCK
    if not old.modelled:
        return Rollout.UNCERTAIN
    found = ending(update, new.budget)
    if found is Rollout.STUCK:
        return found if old.alike and not (new.can_evict or grows) else Rollout.UNCERTAIN
    return found if admitted is attached is Rollout.COMPLETES and not new.volumes.unsettled else Rollout.UNCERTAIN


def _others_count(new: ReplicaFit) -> bool:
    return len(new.problem.spreads) > 1 or bool(new.problem.spreads[0].counts.any())


def _on_every_node(new: ReplicaFit, old: old_pods.Predecessors) -> Rollout:
    """Decides a DaemonSet's rollout with maxSurge, where each new pod must fit beside the old one on its node."""
    nodes = new.scenario.fleet.nodes
    shared = nodes.mask(new.among) & ((old.placement.room if isinstance(old.placement, tuple) else old.placement) > 0)
    room = old.room_beside(1) if old.room_beside else new.now.room - 1
    repelled = any(
        (w.rule.codes[shared] >= 0).any() for w in old.rules if w.sees_old and isinstance(w.rule, AntiAffinity)
    )
    if repelled or (room[shared] < 1).any():
        return Rollout.STUCK if old.alike and not new.can_evict else Rollout.UNCERTAIN
    exact = new.placed.at_least == new.wanted and not new.problem.spreads and new.admitted_now > new.wanted
    return Rollout.COMPLETES if exact and old.modelled else Rollout.UNCERTAIN


def _within_quota(new: ReplicaFit, update: Update, earlier: ReplicaFit | None, running: list[PodInfo]) -> Rollout:
    """Decides whether the quota and the ReadWriteOncePod claims that old pods still hold block the rollout."""
    if new.volumes.exclusive and not update.unavailable:
        if running:
            holds = any(claim in pod.claims for pod in running for claim in new.volumes.exclusive)
        else:
            holds = any(claim in (earlier or new).pod.claims for claim in new.volumes.exclusive)
        if holds:
            return Rollout.STUCK
    result = Rollout.COMPLETES
    staying = update.replicas - update.unavailable
    for allowance in new.allowances:
        before = (earlier or new).pod
        taken = [allowance.taken_by(pod) for pod in running] or [allowance.taken_by(before)]
        if is_claim_key(allowance.key):
            taken = charged_for_old_pods(new.scenario.fleet, allowance.key, before, running)
        old = min(staying, len(running)) if running else staying
        spare = allowance.hard - allowance.others - allowance.each
        # With some new pods running and as few old ones left as allowed, one more must be admitted.
        # The use is linear in the number of new pods, so the ends of its range decide.
        ends = {0, staying - old, min(staying, update.to_replace - 1), update.to_replace - 1}
        states = [(added, min(old, max(0, staying - added))) for added in ends if added < update.to_replace]
        if any(added * allowance.each + left * min(taken) > spare for added, left in states):
            all_there = running or not earlier or earlier.placed.at_least >= staying
            if all_there and new.admitted_after_evictions == new.admitted_now:
                return Rollout.STUCK
            result = Rollout.UNCERTAIN
        elif any(added * allowance.each + left * max(taken) > spare for added, left in states):
            result = Rollout.UNCERTAIN
    return result


def seats_are_wanted(context: Context, fit: ReplicaFit, outgoing: Collection[PodInfo]) -> bool:
    """Tells whether a Pending pod could take a node that the new pods could use, once the outgoing ones have left."""
    if not outgoing or not context.fleet.pods.unbound or _new_pod_comes_first(fit):
        return False
    freed = {name for pod in outgoing for name in pod.requests if "/" in name}
    usable = union(filtered.feasible for filtered in fit.all_results)
    own = list(context.fleet.pods.each(fit.scenario.without))
    refused, left_out = RefusedPods.of(context), {pod.key for pod in own}
    # No pod is evicted for its devices.
    evicts = fit.pod.preempts and not any(filtered.pod.device_claims for filtered in fit.all_results)

    def is_a_rival(pod: PodInfo) -> bool:
        return pod.key not in left_out and not (evicts and pod.priority < fit.pod.priority)

    first_sets = islice(context.fleet.pods.queued.values(), _MOST_QUEUED)
    queued = context.fleet.pods.each(next(iter(slots)) for slots in first_sets)
    for pod in filter(is_a_rival, queued):  # `reseat` hands it the seat
        if not freed.isdisjoint(pod.requests) or pod.labels.get(PROFILE_LABEL) == fit.pod.labels.get(PROFILE_LABEL):
            return True
    vacated = union(context.fleet.nodes.named(pod.node) for pod in own)
    rivals = filter(is_a_rival, refused.that_may_take(usable, vacated))
    context.budget.begin()
    for index, pod in enumerate(sorted(rivals, key=lambda pod: freed.isdisjoint(pod.requests))):
        if index == _MOST_FILTERED or not context.budget.spend(_STEPS_PER_FILTERING):
            return not freed.isdisjoint(pod.requests)
        if (filtered := filter_pending(context, fit.scenario, pod.waiting)) and open_nodes(filtered) & usable:
            return True
    return False


def _new_pod_comes_first(fit: ReplicaFit) -> bool:
    workload = fit.resolved.workload
    recreates = workload.strategy is not None and workload.strategy.recreate
    return fit.wanted == 1 and not recreates and not workload.pace(1)[1]
