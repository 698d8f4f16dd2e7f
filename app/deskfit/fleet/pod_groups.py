"""Indexes from a key or a label to a group of pod slots.

What a look-up costs depends on what tenants have made, so it reports its work, and callers limit that.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, TypeVar

from deskfit.model.fields import Labels
from deskfit.model.selectors import KeyRule

# A callback that is told the cost of work in advance, and raises to prevent it. A step takes a few microseconds.
Charge = Callable[[int], object]

PODS_PER_STEP = 32  # pods that go through a set operation
CHECKS_PER_STEP = 8  # labels that are tested against a rule one by one
_Key = TypeVar("_Key")
_Member = TypeVar("_Member")

# Most groups are small: the replicas of an app, the pods of a node. A tuple takes a quarter of a dict's memory, and a
# dict of None takes half of a set's.
Group = tuple[_Member, ...] | dict[_Member, None]
Slots = Group[int]
_LARGEST_TUPLE = 64


def free_of_charge(_steps: int) -> None:
    pass


def enter(index: dict[_Key, Group[_Member]], key: _Key, slot: _Member) -> None:
    """Adds a slot to a key's group. The slot must not be in the group yet."""
    group = index.get(key, ())
    if isinstance(group, dict):
        group[slot] = None
    else:
        index[key] = (*group, slot) if len(group) < _LARGEST_TUPLE else dict.fromkeys((*group, slot))


def leave(index: dict[_Key, Group[_Member]], key: _Key, slot: _Member) -> None:
    group = index[key]
    if len(group) == 1:
        del index[key]
    elif isinstance(group, dict):
        del group[slot]
        if len(group) <= _LARGEST_TUPLE // 2:
            index[key] = tuple(group)
    else:
        at = group.index(slot)
        index[key] = group[:at] + group[at + 1 :]


def copy_groups(index: dict[_Key, Group[_Member]]) -> dict[_Key, Group[_Member]]:
    if dict not in map(type, index.values()):
        return index.copy()
    return index | {key: group.copy() for key, group in index.items() if type(group) is dict}


class Candidates(NamedTuple):
    """Groups of pods that the index has at hand, and how many pods they hold."""

    size: int
    groups: Collection[Collection[int]]

    def gathered(self, charge: Charge) -> set[int]:
        charge((self.size + len(self.groups)) // PODS_PER_STEP)
        return set().union(*self.groups)


def candidates_of(groups: Sequence[Collection[int]]) -> Candidates:
    return Candidates(sum(map(len, groups)), groups)


class LabelIndex:
    def __init__(self) -> None:
        self.by_value: dict[str, dict[str, Slots]] = {}  # by key, then value
        self._counts: dict[str, int] = {}  # how many pods have each key

    def copy(self) -> "LabelIndex":
        twin = LabelIndex()
        twin.by_value = {key: copy_groups(values) for key, values in self.by_value.items()}
        twin._counts = self._counts.copy()
        return twin

    def add(self, labels: Labels, slot: int) -> None:
        for key, value in labels.items():
            enter(self.by_value.setdefault(key, {}), value, slot)
            self._counts[key] = self._counts.get(key, 0) + 1

    def discard(self, labels: Labels, slot: int) -> None:
        for key, value in labels.items():
            leave(self.by_value[key], value, slot)
            self._counts[key] -= 1
            if not self._counts[key]:
                del self.by_value[key], self._counts[key]

    def conditions(self, key: str, rule: KeyRule) -> list["Condition"]:
        """Turns a rule on one label key into groups of pods to keep or to drop."""
        values = self.by_value.get(key, {})
        found = []
        if rule.required and rule.allowed is not None:
            found.append(Condition(key, rule, True, self._having(key, rule.allowed)))
        elif rule.required or rule.allowed is not None:  # Exists or DoesNotExist
            found.append(Condition(key, rule, rule.required, Candidates(self._counts.get(key, 0), values.values())))
        if rule.forbidden:
            found.append(Condition(key, rule, False, self._having(key, rule.forbidden)))
        return [condition for condition in found if condition.keeps or condition.pods.size]

    def _having(self, key: str, wanted: frozenset[str]) -> Candidates:
        values = self.by_value.get(key, {})
        return candidates_of([values[value] for value in wanted if value in values])


class Condition(NamedTuple):
    key: str
    rule: KeyRule
    keeps: bool  # whether `pods` are the only ones to keep, or are to be dropped
    pods: Candidates

    def narrow(self, found: set[int], labels_of: Callable[[int], Labels], charge: Charge) -> set[int]:
        """Filters `found` by this condition: with a set operation, or by testing each pod if that is cheaper."""
        if self.pods.size * CHECKS_PER_STEP > len(found) * PODS_PER_STEP:
            charge(len(found) // CHECKS_PER_STEP)
            return {slot for slot in found if self.rule.accepts(labels_of(slot).get(self.key))}
        named = self.pods.gathered(charge)
        if self.keeps:
            return found & named
        found -= named
        return found
