"""Claims that cannot be shared freely: ReadWriteOncePod admits one pod, and ReadWriteOnce one node.

The scheduler checks only the first. A pod whose ReadWriteOnce volume is attached elsewhere gets a node, and then does
not start; `MultiAttach` says how many replicas escape that.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Column, from_mask
from deskfit.fleet.pods import as_column
from deskfit.model.findings import Rollout, RuleId
from deskfit.model.names import HOSTNAME
from deskfit.model.pod_info import PodInfo
from deskfit.model.pods import PodShape
from deskfit.model.wording import listed
from deskfit.scheduler.framework import PASSES, Blame, CycleState, FilterPlugin, FilterResult, Reason, Rejection
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.problem import UNLIMITED, Problem


class RestrictionReason(Reason):
    IN_USE = (
        "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode "
        "already in-use by another pod",
        "cannot help while another pod holds the ReadWriteOncePod claim {}",
        RuleId.VOLUME_CONFLICT,
        Blame.OTHER_PODS,
    )


class VolumeRestrictions(FilterPlugin[None]):
    reads = ("PersistentVolumeClaim", "Pod")
    field = ("volumes",)

    def filter(self, pod: PodShape, at: Scenario, cycle: CycleState) -> FilterResult:
        if not pod.claims:
            return PASSES
        claims = at.fleet.claims.get(pod.namespace, {})
        exclusive = [name for name in pod.claims if name in claims and claims[name].single_pod]
        held = [name for name in exclusive if len(_holders(at, pod.namespace, [name]))]
        return FilterResult(tuple(Rejection(RestrictionReason.IN_USE, at.nodes, name) for name in held))


def _holders(at: Scenario, namespace: str, claims: Sequence[str]) -> Column:
    return at.split(as_column([slot for name in claims for slot in at.fleet.pods.using_claim(namespace, name)]))[0]


class MultiAttach(NamedTuple):
    """How many replicas can start when they share volumes that attach to one node at a time."""

    claims: Sequence[str] = ()
    surely: int = UNLIMITED  # so many start, whichever nodes the scheduler picks
    at_most: int = UNLIMITED  # so many can ever start
    why: str = ""
    proven: bool = False  # the driver is known to attach its volumes

    def rollout(self, problem: Problem, old: Sequence[PodInfo | PodShape], staying: int, *, alike: bool) -> Rollout:
        """Decides whether the old pods' attachments block a rollout.

        `staying` old pods go only once a new one runs. With `alike`, each takes just the room of a new pod.
        """
        holding = [pod for pod in old if not set(self.claims).isdisjoint(pod.claims)]
        if not holding or staying <= 0 or _stay_together(problem):
            return Rollout.COMPLETES
        return Rollout.STUCK if self.proven and alike and problem.room.max() <= staying else Rollout.UNCERTAIN


_UNAFFECTED = MultiAttach()


def multi_attach(cycle: CycleState, single_node: Mapping[str, bool], problem: Problem) -> MultiAttach:
    if not single_node:
        return _UNAFFECTED
    claims, proven = list(single_node), any(single_node.values())
    at, names = cycle.scenario, listed(claims, 3)
    about = f"claim {names} is ReadWriteOnce: it attaches to one node at a time"
    possible = at.fleet.nodes.mask(cycle.attracted)
    apart = [rule for rule in problem.anti_affinity if rule.key == HOSTNAME or (rule.codes[possible] >= 0).all()]
    found = MultiAttach(claims, at_most=1 if apart and proven else UNLIMITED, proven=proven)
    holders = _holders(at, cycle.pod.namespace, claims)
    held_on = at.under(holders[~at.fleet.pods.terminating[holders]])
    if held_on and from_mask(problem.room > 0) & ~held_on:
        return found._replace(surely=0, why=f"{about}, and another pod has it; on any other node this one cannot start")
    if apart:
        return found._replace(surely=1, why=f"{about}, but the replicas must be on different nodes")
    if _stay_together(problem):
        return found
    return found._replace(surely=1, why=f"{about}; a replica that lands on another node than the first cannot start")


def _stay_together(problem: Problem) -> bool:
    return int(np.count_nonzero(problem.room)) <= 1 or any(rule.key == HOSTNAME for rule in problem.self_affinity)
