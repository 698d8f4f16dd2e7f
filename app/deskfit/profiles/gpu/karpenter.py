"""Node affinity for which Karpenter starts exactly one machine. docs/platforms.md gives its rules.

It tries one required term at a time, together with the heaviest preference: first on starting nodes, and then on a new
machine. So a term that can launch must come after those that its node meets once GPU Feature Discovery has labelled it.
A key that Karpenter does not know must be absent or under NotIn, and under NotIn a new node gets a random value.
"""

from collections.abc import Collection, Sequence

from deskfit.model.fields import Labels
from deskfit.model.instance_types import INSTANCE_TYPE, PROVIDERS
from deskfit.model.selectors import Requirement, Selector, can_hold, matches
from deskfit.profiles.gpu.devices import MIG_CAPABLE
from deskfit.profiles.gpu.platforms import Platforms
from deskfit.profiles.gpu.rules import at_least, none_of, one_of, tidy

_PROVIDER_DOMAINS = tuple(f"{provider.domain}/" for provider in PROVIDERS)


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
    """Returns the terms that match a new Karpenter node after GPU Feature Discovery has labelled it, and before.

    The first needs a label that the pool does not declare, so that it launches nothing.
    """
    before, gfd = without_invention(term, declared), platforms.hardware.gfd
    has_its_own_term = gfd in platforms.schemes and gfd.model not in declared
    if before == term or has_its_own_term or not any(rule.key.startswith("nvidia.com/") for rule in term):
        return [before]
    discovered = at_least(gfd.count, 1) if gfd.count not in declared else one_of(MIG_CAPABLE, ())
    return [(discovered, *term), before]


def in_order(terms: Sequence[Selector], launchable: Sequence[Labels]) -> list[Selector]:
    """Orders terms for Karpenter. `launchable` has the labels of the known suitable nodes that NodePools can add."""

    def serves(term: Selector) -> list[Labels]:
        return [labels for labels in launchable if matches(term, labels)]

    def invents(term: Selector) -> bool:
        return any(_invents(rule, term, labels) for labels in serves(term) for rule in term)

    return sorted(terms, key=lambda term: (invents(term), len(serves(term)), _provider_of(term) is not None))


def with_preferred_first(terms: list[Selector], preferences: Sequence[tuple[int, Selector]]) -> list[Selector]:
    """Puts copies for the preferred models before a term that launches. As terms, they admit no further node."""
    wishes = [wish[0] for _, wish in sorted(preferences, key=lambda one: -one[0]) if _provider_of(wish[:1])]
    ordered = []
    for term in terms:
        can_launch = not any(rule.key.startswith("nvidia.com/") and not rule.accepts(None) for rule in term)
        suitable = [wish for wish in wishes if can_launch and _provider_of(term) == _provider_of((wish,))]
        ordered += [
            *(tidy((*term, wish)) for wish in suitable if can_hold([wish, *(r for r in term if r.key == wish.key)])),
            term,
        ]
    return list(dict.fromkeys(ordered))
