"""Fits the catalogue's terms to a fleet: excludes its unsuitable nodes, and adds spellings that only it has."""

import math
from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import NamedTuple

from deskfit.model.fields import Labels
from deskfit.model.selectors import Requirement, Selector, matches
from deskfit.profiles.gpu import karpenter
from deskfit.profiles.gpu.devices import number
from deskfit.profiles.gpu.naming import INVENTED
from deskfit.profiles.gpu.platforms import Platforms
from deskfit.profiles.gpu.rules import driver_rule, exactly, guards, implies, none_of, one_of, tidy
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.gpu.terms import catalogue_terms
from deskfit.profiles.hardware import Signature, objection

_MOST_READINGS = 256  # of labels, for the terms of one Pod


class Observed(NamedTuple):
    """The kinds of node, present or future, that matter to one resource name."""

    offering: tuple[Signature, ...] = ()  # a pod gets the device that the labels tell
    unusable: tuple[Signature, ...] = ()  # to be ruled out whatever the labels tell
    launchable: tuple[Signature, ...] = ()  # those of `offering` that Karpenter would have to start


class ObservedTerms:
    """Builds the node selector terms for one GPU section and one resource name."""

    def __init__(self, platforms: Platforms, gpu: Gpu, resource: str) -> None:
        hardware = platforms.hardware
        self._platforms, self._hardware, self._gpu, self._resource = platforms, hardware, gpu, resource
        self._all_guards = guards(platforms, gpu, resource)
        self._model_keys = [scheme.model for scheme in hardware.schemes]
        self._count_keys = [scheme.count for scheme in hardware.marking]
        self._driver_keys = [key for scheme in hardware.marking for key in scheme.driver]

    def accepts(self, labels: Labels) -> bool:
        return objection(self._gpu, self._hardware.read(labels, self._resource)) is None

    def terms(self, observed: Observed) -> list[Selector]:
        """Returns terms that match exactly the suitable ones among the observed kinds of node."""
        good: list[Labels] = []
        bad: list[Labels] = list(map(dict, observed.unusable))
        for signature in observed.offering:
            labels: Labels = dict(signature)
            (good if self.accepts(labels) else bad).append(labels)
        plain = catalogue_terms(self._platforms, self._gpu, self._resource)
        terms = [self._shut_out(term, bad, good) for term in plain]
        launchable = [labels for labels in good if tuple(labels.items()) in observed.launchable]
        further: list[Selector] = []
        for labels in good:
            admitting = [term for term in (*terms, *further) if matches(term, labels)]
            if labels in launchable:
                if all(karpenter.without_invention(term, labels) != term for term in admitting):
                    term = admitting[0] if admitting else self._shut_out(self._pinned(labels), bad, [labels])
                    further += karpenter.before_and_after_discovery(self._platforms, term, labels)
            elif not admitting:
                further.append(self._shut_out(self._pinned(labels), bad, [labels]))
        terms = list(dict.fromkeys(terms + self._merged(further)))
        return karpenter.in_order(terms, launchable) if self._platforms.karpenter else terms

    def voucher(self) -> Callable[[Selector], bool]:
        """Returns a test of whether `terms` could have given a term, or a wider one, on some fleet."""
        readings_left = _MOST_READINGS

        def vouches_for(term: Selector) -> bool:
            nonlocal readings_left
            if any(implies(term, plain) for plain in self._widest_terms):
                return True
            pinned = {r.key: r.values for r in term if r.operator == "In" and self._hardware.reads(r.key)}
            readings_left -= math.prod(map(len, pinned.values()))
            return readings_left >= 0 and self._pins_will_do(term, pinned)

        return vouches_for

    def _pins_will_do(self, term: Selector, pinned: dict[str, tuple[str, ...]]) -> bool:
        floors = [driver_rule(self._hardware, self._gpu, key) for key in (*self._driver_keys, None)]
        fewest = guards(Platforms(self._hardware, ()), self._gpu, self._resource)
        return (
            any(implies(term, floor) for floor in floors)
            and implies(term, tuple(rule for rule in fewest if rule.key not in pinned))
            and all(self.accepts(dict(zip(pinned, values, strict=True))) for values in product(*pinned.values()))
        )

    @cached_property
    def _widest_terms(self) -> list[Selector]:
        """The catalogue's terms for each platform on its own."""
        alone = [Platforms(self._hardware, (scheme,)) for scheme in self._hardware.schemes]
        return [term for platforms in alone for term in catalogue_terms(platforms, self._gpu, self._resource)]

    def _essentials(self, labels: Labels) -> Labels:
        """Cuts labels down to the fewest that show the device to be suitable, keeping any that a guard rejects."""
        needed = {rule.key for rule in self._all_guards if not rule.accepts(labels.get(rule.key))}
        for key in sorted(labels, key=lambda key: key in self._model_keys):
            fewer = {name: value for name, value in labels.items() if name != key}
            if key not in needed and (fewer or not self._platforms.exact) and self.accepts(fewer):
                labels = fewer
        return labels

    def _pinned(self, labels: Labels) -> Selector:
        """A term for a kind of node that the catalogue's terms miss."""
        pins = self._essentials(labels)
        driver = next((key for key in self._driver_keys if number(labels, key) is not None), None)
        term = [exactly(key, value) for key, value in pins.items()]
        # A pinned label needs no guard, and would contradict one where two schemes disagree.
        for rule in self._all_guards:
            if labels.get(rule.key) == INVENTED:
                # NotIn would do, but Karpenter would then make up the label for its next node as well.
                term.append(exactly(rule.key, INVENTED))
            elif rule.key not in pins:
                term.append(rule)
        term += driver_rule(self._hardware, self._gpu, driver)
        return tuple(dict.fromkeys(rule for rule in term if rule.accepts(labels.get(rule.key))))

    def _shut_out(self, term: Selector, bad: list[Labels], good: list[Labels]) -> Selector:
        for labels in bad:
            if matches(term, labels):
                kept = [other for other in good if matches(term, other)]
                term = tidy((*term, self._against(labels, kept)))
        return term

    def _against(self, labels: Labels, kept: list[Labels]) -> Requirement:
        """Returns a rule that rejects these labels: if possible by the label at fault, and sparing `kept`."""

        def blame(key: str) -> tuple[bool, bool, bool]:
            at_fault = not self.accepts(labels) and self.accepts({k: v for k, v in labels.items() if k != key})
            too_few = key in self._count_keys and (number(labels, key) or 0) < self._gpu.count
            return not (at_fault or too_few), key not in self._model_keys, key not in self._count_keys

        rules = [none_of(key, [labels[key]]) for key in sorted(labels, key=blame) if labels[key] != INVENTED]
        rules += [exactly(key, value) for other in kept[:1] for key, value in other.items() if key not in labels]
        sparing = (rule for rule in rules if all(rule.accepts(other.get(rule.key)) for other in kept))
        return next(sparing, rules[0] if rules else one_of(self._hardware.gfd.model, ()))

    def _merged(self, terms: list[Selector]) -> list[Selector]:
        """Merges the terms that differ only in the model."""
        models: dict[tuple[str, Selector], list[str]] = {}
        for term in terms:
            model = next((rule for rule in term if rule.key in self._model_keys and rule.operator == "In"), None)
            rest = tuple(rule for rule in term if rule is not model)
            models.setdefault((model.key if model else "", rest), []).extend(model.values if model else ())
        return [(one_of(key, values), *rest) if key else rest for (key, rest), values in models.items()]
