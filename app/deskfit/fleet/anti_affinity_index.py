"""Indexes the required anti-affinity terms of existing pods by the labels of the pods that they would repel."""

from collections.abc import Collection, Iterator
from itertools import product

from deskfit.fleet.pod_groups import (
    CHECKS_PER_STEP,
    PODS_PER_STEP,
    Charge,
    Group,
    Slots,
    copy_groups,
    enter,
    free_of_charge,
    leave,
)
from deskfit.model.affinity import PodTerm
from deskfit.model.fields import Labels
from deskfit.model.selectors import MergedSelector

# A namespace, a label key and its value, all of which a pod must have for a term to select it. None stands for any.
_Anchor = tuple[str | None, str | None, str | None]
_MOST_ANCHORS = 16  # for one term
_SMALL_TERM = 16  # namespaces, requirements and values
_STEPS_PER_MATCH = 5  # what the caller then does with a term


class _Entry:
    """A term as the index files it. It hashes by identity, since hashing a long term is slow."""

    __slots__ = ("anchors", "term")

    def __init__(self, term: PodTerm, anchors: tuple[_Anchor, ...]) -> None:
        self.term = term
        self.anchors = anchors

    def selects(self, namespace: str, namespace_labels: Labels, labels: Labels) -> bool:
        return self.term.selects(namespace, namespace_labels, labels)


class _LargeEntry(_Entry):
    """An entry for a long term. It matches as fast as a short one, so one tenant's long lists slow no one else."""

    __slots__ = ("_namespace_selector", "_namespaces", "_selector")

    def __init__(self, term: PodTerm, anchors: tuple[_Anchor, ...]) -> None:
        super().__init__(term, anchors)
        self._namespaces = frozenset(term.namespaces)
        self._selector = MergedSelector(term.selector or ())
        self._namespace_selector = None if term.namespace_selector is None else MergedSelector(term.namespace_selector)

    def selects(self, namespace: str, namespace_labels: Labels, labels: Labels) -> bool:
        chooser = self._namespace_selector
        in_scope = namespace in self._namespaces or (chooser is not None and chooser.matches(namespace_labels))
        return in_scope and self._selector.matches(labels)


def _size(term: PodTerm) -> int:
    requirements = (*(term.selector or ()), *(term.namespace_selector or ()))
    return len(term.namespaces) + sum(1 + len(requirement.values) for requirement in requirements)


class AntiAffinityIndex:
    def __init__(self) -> None:
        self._entries: dict[PodTerm, _Entry] = {}
        self._holders: dict[_Entry, Slots] = {}
        self._anchored: dict[_Anchor, Group[_Entry]] = {}

    def copy(self) -> "AntiAffinityIndex":
        twin = AntiAffinityIndex()
        twin._entries, twin._holders = self._entries.copy(), copy_groups(self._holders)
        twin._anchored = copy_groups(self._anchored)
        return twin

    def add(self, terms: Collection[PodTerm], slot: int) -> None:
        for term in _selecting(terms):
            entry = self._entries.get(term)
            if entry is None:
                entry_type = _Entry if _size(term) <= _SMALL_TERM else _LargeEntry
                entry = self._entries[term] = entry_type(term, self._anchors(term))
                for anchor in entry.anchors:
                    enter(self._anchored, anchor, entry)
            enter(self._holders, entry, slot)

    def discard(self, terms: Collection[PodTerm], slot: int) -> None:
        for term in _selecting(terms):
            entry = self._entries[term]
            leave(self._holders, entry, slot)
            if entry not in self._holders:
                del self._entries[term]
                for anchor in entry.anchors:
                    leave(self._anchored, anchor, entry)

    def _anchors(self, term: PodTerm) -> tuple[_Anchor, ...]:
        """Picks the least crowded label to index a term under, so that a common label does not collect them all."""
        is_narrow = term.namespace_selector is None and len(term.namespaces) <= _MOST_ANCHORS
        scopes: set[str | None] = set(term.namespaces) if is_narrow else {None}
        choices: list[tuple[_Anchor, ...]] = [
            tuple((scope, key, value) for scope, value in product(scopes, set(values)))
            for key, operator, values in (term.selector or ())[:_SMALL_TERM]
            if operator == "In" and len(scopes) * len(values) <= _MOST_ANCHORS
        ]
        if not choices:
            return tuple((scope, None, None) for scope in scopes)
        return min(choices, key=lambda anchors: sum(len(self._anchored.get(anchor, ())) for anchor in anchors))

    def against(
        self, namespace: str, namespace_labels: Labels, labels: Labels, charge: Charge = free_of_charge
    ) -> Iterator[tuple[PodTerm, Collection[int]]]:
        """Yields each term that selects a pod with this namespace and labels, with the slots of its holders."""
        steps_per_term = 1 + len(labels) // (CHECKS_PER_STEP * _SMALL_TERM)
        for scope in (namespace, None):
            for key, value in ((None, None), *labels.items()):
                if entries := self._anchored.get((scope, key, value)):
                    charge(len(entries) * steps_per_term)
                    for entry in entries:
                        if entry.selects(namespace, namespace_labels, labels):
                            charge(_STEPS_PER_MATCH + len(self._holders[entry]) // PODS_PER_STEP)
                            yield entry.term, self._holders[entry]


def _selecting(terms: Collection[PodTerm]) -> list[PodTerm]:
    """The distinct terms, without those whose null selector matches no pod."""
    return [term for term in dict.fromkeys(terms) if term.selector is not None]
