"""How many desktops of a profile the fleet holds. A seat is room for one bare Pod that carries just the label."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from deskfit.checks.evaluation import evaluate
from deskfit.context import Context
from deskfit.fleet.bits import Column
from deskfit.model.findings import RuleId, Severity
from deskfit.model.lazy import lazy
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pods import PodShape
from deskfit.model.selectors import Requirement
from deskfit.model.workloads import parse_workload
from deskfit.profiles.choices import Choice
from deskfit.profiles.schema import DesktopProfile
from deskfit.scheduler import quota
from deskfit.scheduler.devices.claimed import ClaimedDevices
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.plugins.node_resources_fit import demands, replicas_per_node
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import StepBudget
from deskfit.solver.counting import count
from deskfit.solver.problem import UNLIMITED, AntiAffinity, Problem, Spread

# No namespace can have this name, so no namespace's policies or pods apply.
_NOWHERE = "-"


class ChoicePod(NamedTuple):
    """One of the profile's choices, with the Pod that would ask for it."""

    choice: Choice
    pod: PodShape
    allowances: list[quota.Allowance]


@dataclass(frozen=True)
class Seats:
    """One problem for each choice, with the room that the choices before it leave."""

    problems: tuple[Problem, ...]

    @lazy
    def room(self) -> Column:
        """On each node, before HA and quotas."""
        room: Column = np.sum([problem.room for problem in self.problems], axis=0)
        return room

    @property
    def anti_affinity(self) -> tuple[AntiAffinity, ...]:
        return self.problems[0].anti_affinity

    @property
    def spreads(self) -> tuple[Spread, ...]:
        return self.problems[0].spreads


class ProfileSeats:
    """The seats of one profile. With no namespace, they are those of an empty one that may use the profile."""

    def __init__(self, context: Context, name: str, namespace: str | None = None) -> None:
        self.profile = context.profiles[name]
        self.scenario = Scenario(context.fleet, passing_taints=context.settings.passing_taints)
        profile = self.profile if namespace else _for_any_namespace(self.profile)
        context = replace(context, profiles={name: profile}, blind=None, budget=StepBudget())
        manifest = {
            "kind": "Pod",
            "metadata": {"name": "deskfit-seat", "labels": {PROFILE_LABEL: name}},
            "spec": {"containers": [{"name": "desktop"}]},
        }
        workload = parse_workload(manifest, namespace or _NOWHERE)
        result = evaluate(context, workload)
        self.check, self.findings = result.check, result.findings
        # Why no such Pod could even be created.
        self.refusals = [
            one for one in self.findings if one.severity is Severity.ERROR or one.rule == RuleId.POD_REFUSED
        ]
        self.kinds = [
            ChoicePod(choice, self._as_a_seat(pod), quota.allowances(self.scenario, pod, pod.spec))
            for choice, pod in self.check.resolved.choices
        ]
        self.pod = self.kinds[0].pod
        # A `near` rule that looks into the pod's own namespace was left out.
        self.needs_namespace = self.pod.affinity != self.check.resolved.pod.affinity

    def _as_a_seat(self, pod: PodShape) -> PodShape:
        if self.profile.spec.ha.group_by != "profile":
            # Each bare Pod is a group of its own. A spread that counts nothing still needs its label on the node.
            pod = replace(pod, anti_affinity=(), spreads=tuple(rule._replace(selector=None) for rule in pod.spreads))
        return replace(pod, affinity=tuple(term for term in pod.affinity if term.namespaces != (_NOWHERE,)))

    def problem(self, scenario: Scenario) -> Seats:
        """Choices that meet on a node share its processors and memory, and two tiers can name the same devices."""
        taken: dict[str, Column] = {}
        claimed = ClaimedDevices()
        problems = []
        for kind in self.kinds:
            filtered = FilterResults(scenario, kind.pod)
            problem = filtered.surely(filtered.problems()[0])
            room = problem.room * (not self.refusals)
            if taken:
                left = {name: free - taken.get(name, 0) for name, free in filtered.free.items()}
                room = np.minimum(room, replicas_per_node(left, kind.pod.requests))
            room = claimed.seats_left(filtered, room)
            for name, amount in demands(kind.pod.requests).items():
                taken[name] = taken.get(name, 0) + room * amount
            # Desktops that are taken to have left must not raise a spread's minimum.
            spreads = tuple(rule._replace(lift=np.zeros_like(rule.lift)) for rule in problem.spreads)
            problems.append(problem._replace(room=room, spreads=spreads))
        return Seats(tuple(problems))

    def emptied(self, scenario: Scenario, staying: Collection[int] = ()) -> Seats:
        return self.problem(replace(scenario, others_leave=True, staying=staying))

    def free(self, seats: Seats, *, returned: int = 0) -> int:
        """`returned` desktops give their share of the quotas back."""
        return sum(self.free_by_choice(seats, returned))

    def total(self, emptied: Seats) -> int:
        return sum(self.total_by_choice(emptied))

    def free_by_choice(self, seats: Seats, returned: int = 0) -> Iterator[int]:
        return self._by_choice(seats, lambda entry: max(0, entry.hard - entry.others) + returned * entry.each)

    def total_by_choice(self, emptied: Seats) -> Iterator[int]:
        return self._by_choice(emptied, lambda entry: entry.hard)

    def before_quotas(self, seats: Seats) -> int:
        return sum(self._by_choice(seats, lambda entry: UNLIMITED * entry.each))

    def _by_choice(self, seats: Seats, allowed: Callable[[quota.Allowance], int]) -> Iterator[int]:
        """The seats that each choice adds to those before it, with `allowed` of each quota's entry to use."""
        spent: Counter[tuple[str, str]] = Counter()
        room_so_far, so_far = np.zeros_like(seats.room), 0
        for kind, problem in zip(self.kinds, seats.problems, strict=True):
            admitted = [(allowed(entry) - spent[entry.quota, entry.key]) // entry.each for entry in kind.allowances]
            number = max(0, min([seats_in(problem), *admitted]))
            if number and problem.anti_affinity:
                # A domain takes one desktop, whatever its GPU.
                room_so_far = room_so_far + problem.room
                number = min(number, seats_in(Problem(room_so_far, problem.anti_affinity)) - so_far)
            spent.update({(entry.quota, entry.key): number * entry.each for entry in kind.allowances})
            so_far += number
            yield number

    @property
    def desktops(self) -> Column:
        """The pods that carry the profile's label, in every namespace."""
        return self.scenario.fleet.pods.selected((Requirement(PROFILE_LABEL, "In", (self.profile.name,)),), None)


def seats_in(problem: Problem) -> int:
    """Those that are certain, whatever the scheduler chooses."""
    return count(problem, min(int(problem.room.sum()), UNLIMITED - 1), StepBudget()).at_least


def _for_any_namespace(profile: DesktopProfile) -> DesktopProfile:
    return replace(profile, spec=profile.spec.model_copy(update={"namespace_selector": None}))
