"""How many desktops of a profile the fleet holds. A seat is room for one bare Pod that carries just the label."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from deskfit.apiserver.preparation import NO_NAMESPACE, as_separate_desktop, probe_desktop, with_machines
from deskfit.checks.evaluation import evaluate
from deskfit.context import Context
from deskfit.fleet.bits import Column
from deskfit.model.findings import RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pods import PodShape
from deskfit.model.selectors import Requirement
from deskfit.profiles.choices import Choice
from deskfit.scheduler import quota
from deskfit.scheduler.choices import ChoiceResults, FilteredChoice
from deskfit.scheduler.filtering import FilterResults
from deskfit.scheduler.scenario import Scenario
from deskfit.solver.budget import StepBudget
from deskfit.solver.choices import Charges, Choices
from deskfit.solver.counting import count
from deskfit.solver.problem import UNLIMITED, Problem


class ChoicePod(NamedTuple):
    """One of the profile's choices, with the Pod that would ask for it."""

    choice: Choice
    pod: PodShape
    allowances: list[quota.Allowance]


class Seats:
    """A profile's seats in one scenario."""

    def __init__(self, scenario: Scenario, kinds: Sequence[ChoicePod], *, refused: bool) -> None:
        self.results = [FilterResults(scenario, kind.pod) for kind in kinds]
        self.anti_affinity, self.spreads = self.results[0].anti_affinity, self.results[0].spreads
        self._kinds, self._refused = kinds, refused
        self.room_by_choice = [room * (not refused) for room in self._choices(len(kinds), {}).room_by_choice()]
        self.room: Column = np.sum(self.room_by_choice, axis=0)  # on each node, before HA and quotas

    def _choices(self, number: int, quotas: Charges) -> Choices:
        each = [
            FilteredChoice(kind.choice.resource, filtered, quota.charges(kind.allowances) if quotas else {})
            for kind, filtered in zip(self._kinds[:number], self.results, strict=False)
        ]
        return ChoiceResults(each, quotas, UNLIMITED).numbers

    def count(self, allowed: Callable[[quota.Allowance], int] | None, choices: int | None = None) -> int:
        """Counts the seats certain in any order, over the first `choices`. `allowed` is what a quota has left."""
        quotas: Charges = (
            {one.entry: allowed(one) for kind in self._kinds for one in kind.allowances} if allowed else {}
        )
        numbers = self._choices(choices or len(self._kinds), quotas)
        return 0 if self._refused else numbers.at_least(UNLIMITED, _certain)

    def by_choice(self, allowed: Callable[[quota.Allowance], int]) -> list[int]:
        """Splits the count into what each choice adds to those before it."""
        so_far = [self.count(allowed, number) for number in range(len(self._kinds), 0, -1)]
        return [later - earlier for earlier, later in pairwise([0, *reversed(list(accumulate(so_far, min)))])]


def left_now(entry: quota.Allowance) -> int:
    return entry.hard - entry.others


def left_if_emptied(entry: quota.Allowance) -> int:
    return entry.hard


def _certain(problem: Problem) -> int:
    # Desktops that are taken to have left must not raise a spread's minimum.
    problem = problem._replace(spreads=tuple(rule.without_lift() for rule in problem.spreads))
    return count(problem, min(int(problem.room.sum()), UNLIMITED - 1), StepBudget()).at_least


class ProfileSeats:
    """The seats of one profile. With no namespace, they are those of an empty one that may use the profile."""

    def __init__(self, context: Context, name: str, namespace: str | None = None) -> None:
        self.profile = context.profiles[name]
        context, probe = probe_desktop(replace(context, blind=None), self.profile, namespace)
        self.scenario = Scenario.of(context.with_new_budget())
        result = evaluate(context, probe)
        self.findings, resolved = result.findings, result.check.resolved
        # Why no such Pod could even be created.
        self.refusals = [
            one for one in self.findings if one.severity is Severity.ERROR or one.rule == RuleId.POD_REFUSED
        ]
        self.kinds = [
            ChoicePod(choice, self._as_a_seat(pod), quota.allowances(self.scenario, pod))
            for choice, pod in with_machines(context, resolved)
        ]
        self.pod = self.kinds[0].pod
        # A `near` rule that looks into the pod's own namespace was left out.
        self.needs_namespace = len(self.pod.affinity) < len(resolved.pod.affinity)

    def _as_a_seat(self, pod: PodShape) -> PodShape:
        affinity = tuple(term for term in pod.affinity if term.namespaces != (NO_NAMESPACE,))
        return replace(as_separate_desktop(pod, self.profile), affinity=affinity)

    def now(self, **assumptions: Any) -> Seats:
        """Returns the seats that are free, with any further assumptions that a Scenario takes."""
        return Seats(replace(self.scenario, **assumptions), self.kinds, refused=bool(self.refusals))

    def emptied(self, **assumptions: Any) -> Seats:
        """Returns the seats that there would be if the other pods left."""
        return self.now(others_leave=True, **assumptions)

    @property
    def desktops(self) -> Column:
        """The pods that carry the profile's label, in every namespace."""
        return self.scenario.fleet.pods.selected((Requirement(PROFILE_LABEL, "In", (self.profile.name,)),), None)
