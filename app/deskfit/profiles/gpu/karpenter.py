"""Node affinity in a form that Karpenter starts a machine for. docs/platforms.md gives its rules.

It tries one required term at a time, together with the heaviest preference, and lets preferences go only when the
last term is left. A key that it does not know must be absent or under NotIn, and under NotIn the new node gets the
label with a random value.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from deskfit.model.fields import Labels
from deskfit.model.instance_types import INSTANCE_TYPE, PROVIDERS
from deskfit.model.selectors import Requirement, Selector, matches
from deskfit.profiles.gpu.platforms import Platforms
from deskfit.profiles.gpu.rules import at_least, none_of, tidy

_PROVIDER_DOMAINS = tuple(f"{provider.domain}/" for provider in PROVIDERS)


class Ordered(NamedTuple):
    terms: list[Selector]
    last_suffices: bool  # if not, no preference may keep Karpenter from trying the other terms


def without_invention(term: Selector, declared: Collection[str] = ()) -> Selector:
    """Replaces NotIn with DoesNotExist wherever Karpenter would make up a label for the new node."""
    return tidy(none_of(rule.key, ()) if _invents(rule, term, declared) else rule for rule in term)


def _invents(rule: Requirement, term: Selector, declared: Collection[str]) -> bool:
    if rule.operator != "NotIn" or rule.key in declared or rule.key == INSTANCE_TYPE:
        return False
    # A provider knows the labels of its own domain.
    domain = _provider_of(term) or _provider_among(declared)
    return not (domain and rule.key.startswith(domain))


def _provider_of(term: Selector) -> str | None:
    """Returns the domain of the Karpenter provider whose label the term requires, if any."""
    return _provider_among([rule.key for rule in term if not rule.accepts(None)])


def _provider_among(keys: Collection[str]) -> str | None:
    return next((domain for domain in _PROVIDER_DOMAINS if any(key.startswith(domain) for key in keys)), None)


def before_and_after_discovery(platforms: Platforms, term: Selector, declared: Collection[str] = ()) -> list[Selector]:
    """Returns the terms that match a new Karpenter node both before and after GPU Feature Discovery labels it."""
    before, gfd = without_invention(term, declared), platforms.hardware.gfd
    if before == term or gfd in platforms.schemes or not any(rule.key.startswith("nvidia.com/") for rule in term):
        return [before]
    return [(at_least(gfd.count, 1), *term), before]


def in_order(terms: Sequence[Selector], launchable: Sequence[Labels]) -> Ordered:
    """Orders terms for Karpenter. `launchable` has the labels of the known suitable nodes that NodePools can add."""

    def serves(term: Selector) -> list[Labels]:
        return [labels for labels in launchable if matches(term, labels)]

    def invents(term: Selector) -> bool:
        return any(_invents(rule, term, labels) for labels in serves(term) for rule in term)

    if any(map(invents, terms)):
        # A pool declares enough labels for a term that was not meant for it, so that one must not be tried first.
        return Ordered(sorted(terms, key=invents), last_suffices=False)
    ordered = sorted(terms, key=lambda term: (len(serves(term)), _provider_of(term) is not None))
    if launchable:
        return Ordered(ordered, last_suffices=bool(ordered) and len(serves(ordered[-1])) == len(launchable))
    return Ordered(ordered, last_suffices=sum(_provider_of(term) is not None for term in terms) < 2)
