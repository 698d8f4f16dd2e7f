"""How many pods of each demand get a node in every order.

If a pod is left waiting, every node is closed to it. So each bound asks how few of the demand's own pods can have
been placed in a state in which that is so, however the state was reached.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from deskfit.fleet.bits import Bits, Column, Mask, from_mask, union
from deskfit.plan.rivals import Exposure, Rival, coarsened
from deskfit.plan.volume_bound import VolumeBound
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import count
from deskfit.solver.joint_problem import JointProblem, Link, Option, PodClass, PodGroup
from deskfit.solver.problem import AntiAffinity, Problem, Spread, totals

# With more footprints than this, those of a like size are taken together.
_MOST_FOOTPRINTS = 48
# A flow of its own is solved for each domain of a key that has no more than this.
_FEW_DOMAINS = 12
_STEPS_PER_RIVAL = 40


class _Kind(NamedTuple):
    footprints: tuple[PodClass, ...]
    plain: bool  # its pods take a later choice only when the earlier ones are full


class _Threat(NamedTuple):
    """Room, and the most that other pods can take of it."""

    room: Column
    at_risk: Column  # on each node
    loss: int  # in all


class LowerBounds:
    def __init__(self, problem: JointProblem, budget: StepBudget) -> None:
        self._problem, self._budget = problem, budget
        self.out_of_budget = False
        footprints = list(dict.fromkeys(option.footprint for one in problem.demands for option in one.options))
        self._stand_in = {footprint: footprint for footprint in footprints}
        for bits in (1, 3, 64):
            if len(set(self._stand_in.values())) > _MOST_FOOTPRINTS:
                self._stand_in = coarsened(footprints, bits)
        self._kinds = {demand: self._kind(demand) for demand in problem.demands}
        self._totals: Counter[_Kind] = Counter()
        self._charged: Counter[Hashable] = Counter()
        for demand, kind in self._kinds.items():
            self._totals[kind] += demand.count
            self._charged.update({entry: each * demand.count for entry, each in _highest_charges(demand).items()})
        self._reach = {kind: union([self._usable(one) for one in kind.footprints]) for kind in self._totals}
        self._volume = VolumeBound(problem, [self._reach[kind] for kind in self._kinds.values()])
        self._exposures: dict[tuple[tuple[PodClass, ...], _Kind, int], Exposure | None] = {}
        self._losses: dict[tuple[Exposure, Bits], int] = {}
        self._overflows: dict[_Kind, tuple[int, ...]] = {}
        self._overflows = {kind: self._overflow(kind) for kind in self._totals if kind.plain and kind.footprints[1:]}
        self._exposures.clear()

    def at_least(self, demand: PodGroup) -> int:
        options = tuple(option for option in demand.options if option.sure)
        limited = tuple(option for option in options if option.charges)
        unlimited = tuple(option for option in options if not option.charges)
        best = 0
        for chosen in dict.fromkeys((options, unlimited, *((option,) for option in options))):
            if best < demand.count:
                best = max(best, self._admitted_and_placed(demand, chosen))
        if limited and unlimited and not demand.has_rules and not _nodes_of(limited) & _nodes_of(unlimited):
            best = max(best, sum(self._admitted_and_placed(demand, chosen) for chosen in (limited, unlimited)))
        return min(best, demand.count)

    @cached_property
    def _alike(self) -> dict[_Kind, frozenset[PodGroup]]:
        demands: dict[_Kind, list[PodGroup]] = {}
        for demand, kind in self._kinds.items():
            demands.setdefault(kind, []).append(demand)
        return {kind: frozenset(alike) for kind, alike in demands.items()}

    def rivals(self, demand: PodGroup) -> Iterator[tuple[frozenset[PodGroup], Bits]]:
        """Sets of like demands that can cost this one a seat, each with the nodes on which they can.

        One of the sets may hold the demand itself.
        """
        if exposure := self._exposure(self._kinds[demand].footprints, self._kinds[demand], demand.count):
            for kind, alike in self._alike.items():
                if nodes := union([exposure.contested(one) for one in kind.footprints]):
                    yield alike, nodes

    def _kind(self, demand: PodGroup) -> _Kind:
        options = demand.options
        plain = not demand.has_rules and all(option.sure and not option.charges for option in options)
        return _Kind(tuple(self._stand_in[option.footprint] for option in options), plain and len(options) > 1)

    def _usable(self, footprint: PodClass) -> Bits:
        return from_mask(self._problem.room(footprint) > 0)

    def _overflow(self, kind: _Kind) -> tuple[int, ...]:
        """For each choice, the most pods that get as far as it."""
        total = self._totals[kind]
        counts = [total]
        for end in range(1, len(kind.footprints)):
            exposure = self._exposure(kind.footprints[:end], kind, total)
            seated = int(exposure.room.sum()) - exposure.loss() if exposure else 0
            counts.append(min(counts[-1], max(0, total - seated)))
        return tuple(counts)

    def _exposure(self, footprints: tuple[PodClass, ...], own: _Kind, size: int) -> Exposure | None:
        """None past the budget."""
        if (key := (footprints, own, size)) not in self._exposures:
            nodes = union([self._usable(footprint) for footprint in footprints])
            rivals = []
            for kind, total in self._totals.items():
                if (others := total - size * (kind == own)) and self._reach[kind] & nodes:
                    counts = self._overflows.get(kind) or (total,) * len(kind.footprints)
                    rivals.append(Rival(kind.footprints, tuple(min(others, most) for most in counts)))
            self._budget.begin()
            affordable = self._budget.spend(len(rivals) * _STEPS_PER_RIVAL * (1 + self._problem.nodes.size // 1000))
            self.out_of_budget |= not affordable
            self._exposures[key] = Exposure(self._problem, footprints, rivals) if affordable else None
        return self._exposures[key]

    def _loss(self, exposure: Exposure, among: Mask | None = None) -> int:
        if (key := (exposure, -1 if among is None else from_mask(among))) not in self._losses:
            self._losses[key] = exposure.loss(among)
        return self._losses[key]

    def _admitted_and_placed(self, demand: PodGroup, options: tuple[Option, ...]) -> int:
        """A pod counts against a quota from its creation, whether or not it gets a node."""
        admitted, highest = demand.count, _highest_charges(demand)
        for entry in {entry for option in options for entry in option.charges}:
            others = self._charged[entry] - highest[entry] * demand.count
            admitted = min(admitted, max(0, self._problem.quotas[entry] - others) // highest[entry])
        return min(admitted, self._placed(demand, options)) if options and admitted else 0

    def _placed(self, demand: PodGroup, options: tuple[Option, ...]) -> int:
        if len(options) > 1 and any(option.spreads or option.together for option in options):
            return 0  # each choice has domains of its own; the caller tries them one by one
        if any(_largest(options, device) < _largest(demand.options, device) for device in _devices(options)):
            return 0  # a pod with another choice would cost more than one seat
        footprints = tuple(self._stand_in[option.footprint] for option in options)
        if not demand.has_rules and any(map(self._volume.leaves_a_node, footprints)):
            return demand.count
        exposure = self._exposure(footprints, self._kinds[demand], demand.count)
        if exposure is None:
            return 0
        option, apart = options[0], _coarsest(demand.apart, exposure.room)
        if option.together or len(apart) > 1 or len(option.spreads) > 1:
            return self._node_by_node(demand, option, exposure)
        if option.spreads:
            if apart and not apart[0].per_node:
                return self._node_by_node(demand, option, exposure)
            return self._under_a_spread(demand, exposure, apart, *option.spreads[0])
        placed = self._by_room(demand, exposure, apart, exposure.rough_loss())
        return placed if placed >= demand.count else self._by_room(demand, exposure, apart, self._loss(exposure))

    def _closable(self, demand: PodGroup) -> dict[str, tuple[int, Mask]]:
        """For each topology key, how many other pods repel this one, and the nodes that they could close."""
        found: dict[str, tuple[int, Bits]] = {}
        for key, other in self._problem.repelling(demand):
            pods, nodes = found.get(key, (0, 0))
            found[key] = pods + other.count, nodes | self._reach[self._kinds[other]] | other.homes
        closable = {}
        for key, (pods, nodes) in found.items():
            codes = self._problem.codes(key)
            closable[key] = pods, np.isin(codes, codes[self._problem.nodes.mask(nodes)]) & (codes >= 0)
        return closable

    def _threat(self, demand: PodGroup, exposure: Exposure, loss: int, among: Mask | bool, but: str | None) -> _Threat:
        """Adds what anti-affinity can close, on any key `but` one."""
        room, at_risk = exposure.room * among, exposure.at_risk * among
        for key, (pods, nodes) in self._closable(demand).items():
            if key != but:
                loss += int(np.sort(totals(self._problem.codes(key), room * nodes))[-pods:].sum())
                at_risk = np.where(nodes, room, at_risk)
        return _Threat(room, at_risk, loss)

    def _by_room(
        self, demand: PodGroup, exposure: Exposure, apart: list[AntiAffinity], loss: int, among: Mask | bool = True
    ) -> int:
        if not apart:
            room, at_risk, loss = self._threat(demand, exposure, loss, among, None)
            return int(room.sum()) - min(loss, int(at_risk.sum()))
        key, codes = apart[0].key, apart[0].codes
        threat = self._threat(demand, exposure, loss, among, key)
        placed = _seats_left(threat, codes, np.ones(int(codes.max()) + 1, np.int64))
        # A pod that repels on the same key closes one domain, however large.
        pods, nodes = self._closable(demand).get(key, (0, threat.room < 0))
        return max(0, placed - min(pods, len(np.unique(codes[nodes & (threat.room > 0)]))))

    def _under_a_spread(
        self, demand: PodGroup, exposure: Exposure, apart: list[AntiAffinity], link: Link, rule: Spread
    ) -> int:
        """The emptiest domain is never the one that is too full, so it ends with no room: that fixes the minimum."""
        domains = len(rule.counts)
        threat = self._threat(demand, exposure, self._loss(exposure), True, None)
        kept = threat.room - threat.at_risk
        sure = totals(rule.codes, np.minimum(kept, 1) if apart else kept, domains)
        if threat.loss and domains <= _FEW_DOMAINS:
            for domain in range(domains):
                there = rule.codes == domain
                sure[domain] = self._by_room(demand, exposure, apart, self._loss(exposure, there), there)
        counted = np.zeros(domains, np.int64)
        for other in self._problem.selected(link):
            if other is not demand:
                nodes = self._problem.nodes.mask(self._reach[self._kinds[other]] | other.homes)
                counted += other.count * (totals(rule.codes, nodes.astype(np.int64), domains) > 0)
        lowest = rule._replace(lift=np.zeros_like(rule.lift)).minimum(sure)
        quotas = np.maximum(lowest + rule.skew - rule.counts - counted, 0)
        placed = int(np.minimum(quotas, sure).sum())
        return placed if apart else max(placed, _seats_left(threat, rule.codes, quotas))

    def _node_by_node(self, demand: PodGroup, option: Option, exposure: Exposure) -> int:
        """For crossing rules: counts on the room that is left if every node loses all that it can."""
        links = [*(link for link, _ in option.spreads), *(demand.follows if option.together else ())]
        if any(other is not demand for link in links for other in self._problem.selected(link)):
            return 0
        room, at_risk, _ = self._threat(demand, exposure, 0, True, None)
        if option.together and (at_risk == room)[room > 0].any():
            return min(1, int((room - at_risk).sum()))  # the first pod may pick a domain that others then fill
        undisturbed = not at_risk.any() and len(demand.options) == 1
        undisturbed &= not any(rule.lift.any() for _, rule in option.spreads)
        even = tuple(rule._replace(lift=np.zeros_like(rule.lift)) for _, rule in option.spreads)
        if option.together and even and not undisturbed:
            return 0
        problem = Problem(room - at_risk, demand.apart, even, option.together)
        return count(problem, demand.count, self._budget, search=undisturbed).at_least


def _nodes_of(options: tuple[Option, ...]) -> Bits:
    return union([option.footprint.reach for option in options])


def _devices(options: tuple[Option, ...]) -> set[str]:
    return {option.footprint.device for option in options}


def _largest(options: tuple[Option, ...], resource: str) -> int:
    return max(option.footprint.requests.get(resource, 0) for option in options)


def _highest_charges(demand: PodGroup) -> dict[Hashable, int]:
    entries = {entry for option in demand.options for entry in option.charges}
    return {entry: max(option.charges.get(entry, 0) for option in demand.options) for entry in entries}


def _coarsest(rules: tuple[AntiAffinity, ...], room: Column) -> list[AntiAffinity]:
    """One replica a zone is one a node too, as long as every usable node is in a zone."""
    wide = [rule for rule in rules if not rule.per_node]
    if len(wide) == 1 and (wide[0].codes[room > 0] >= 0).all():
        return wide
    if not wide and (whole := [rule for rule in rules if (rule.codes[room > 0] >= 0).all()]):
        return whole[:1]
    return list(rules)


def _seats_left(threat: _Threat, codes: Column, quotas: Column) -> int:
    """With a quota for each domain, rivals have to fill its spare room before they cost a seat there."""
    exempt = codes < 0
    room, at_risk = (np.append(totals(codes, one, len(quotas)), one[exempt].sum()) for one in threat[:2])
    seats = np.minimum(np.append(quotas, room[-1]), room)
    gain = seats - np.minimum(seats, room - at_risk)
    effort = (room - seats + gain)[gain > 0]
    gain = gain[gain > 0]
    # As if the effort could be spent in fractions, on the domains that yield the most for it.
    order = np.argsort(effort / gain, kind="stable")
    effort, gain = effort[order], gain[order]
    spent = np.clip(threat.loss - (np.cumsum(effort) - effort), 0, effort)
    lost = sum(
        part * whole // full for part, whole, full in zip(*(c.tolist() for c in (spent, gain, effort)), strict=True)
    )
    return int(seats.sum()) - int(lost)
