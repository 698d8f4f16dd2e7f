"""Finds the pools that a desktop has waited for too long. That covers all that cannot be foreseen of one."""

from contextlib import suppress

from deskfit.autoscaler.scale_up import Growth
from deskfit.context import Context
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pools import PoolKey
from deskfit.scheduler.pending import filter_pending, is_held_back, open_nodes
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import FULL_STEPS, TooMuchWork

_MOST_EXAMINED = 32  # sets of like pods, those that have waited longest


def stalled_pools(context: Context, time: float) -> set[PoolKey]:
    """Returns the pools that could add a node for a desktop, and have not for `poolTimeoutSeconds`."""
    fleet, found = context.fleet, set[PoolKey]()
    if not fleet.pools or context.blind:
        return found
    first = fleet.pods.each(next(iter(slots)) for slots in fleet.pods.stuck.values())
    waiting = [pod.waiting for pod in first if pod.waiting and pod.waiting.tried and PROFILE_LABEL in pod.labels]
    overdue = [one for one in waiting if 0 < one.released <= time - context.settings.pool_timeout_seconds]
    for one in sorted(overdue, key=lambda one: one.released)[:_MOST_EXAMINED]:
        filtered = filter_pending(context, Scenario.of(context), one, FULL_STEPS)
        if filtered and not (is_held_back(filtered) or filtered.unknown() or open_nodes(filtered)):
            with suppress(TooMuchWork):
                growth = Growth(filtered)
                found |= growth.stalled | {key for key, seats in growth.seats.items() if seats}
    return found
