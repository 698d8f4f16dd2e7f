"""Node selector terms from the profile, the catalogue and the schemes alone. They hold with no GPU node present."""

import math
from collections.abc import Iterator
from itertools import product

from deskfit.model.selectors import Requirement, Selector
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.data import GFD, Scheme
from deskfit.profiles.gpu.devices import PCI_CLASS, Device
from deskfit.profiles.gpu.karpenter import before_and_after_discovery, without_invention
from deskfit.profiles.gpu.naming import REPLICATED, SLICE_PREFIX, model_key
from deskfit.profiles.gpu.platforms import Platforms
from deskfit.profiles.gpu.rules import at_least, at_most, driver_rule, guards, none_of, one_of, tidy
from deskfit.profiles.gpu.spec import Gpu, resource_objection
from deskfit.profiles.gpu.spellings import is_label_value, spellings, vgpu_sizes, with_suffixes
from deskfit.profiles.hardware import TOLERANCE, Hardware, objection

# The least that a known MIG slice reports, as a share of the size in its name.
_SLICE_TOLERANCE = 0.83
# One release of GPU Feature Discovery wrote bytes for MiB, which would pass any floor.
_LARGEST_MIB = 999_999


def catalogue_terms(platforms: Platforms, gpu: Gpu, resource: str) -> list[Selector]:
    if resource_objection(gpu, resource):
        return []
    if naming.slice_of(resource):
        return _named_slice_terms(platforms, gpu, resource)
    terms = [term for scheme in platforms.schemes for term in _scheme_terms(platforms, scheme, gpu, resource)]
    if gpu.takes_any_card:
        # The resource is proof enough, even on a node with no labels.
        unlabelled = [(*guards(platforms, gpu, resource), *floor) for floor in _floors(platforms, gpu, None)]
        terms = _labelled_or_not(platforms, terms, unlabelled)
    return list(dict.fromkeys(terms))


def _labelled_or_not(platforms: Platforms, labelled: list[Selector], any_node: list[Selector]) -> list[Selector]:
    """Picks `labelled`, `any_node` or both. `any_node` requires no label, and matches all that `labelled` does."""
    if platforms.exact:
        return labelled
    return [*labelled, *map(without_invention, any_node)] if platforms.karpenter else any_node


def _scheme_terms(platforms: Platforms, scheme: Scheme, gpu: Gpu, resource: str) -> Iterator[Selector]:
    if gpu.vendor not in scheme.vendors:
        return
    common = guards(platforms, gpu, resource, scheme)
    if platforms.exact and gpu.count > 1 and scheme.count:
        common += (at_least(scheme.count, gpu.count),)
    modes, floors = _mode_rules(scheme, gpu), _floors(platforms, gpu, scheme)
    endings = [(*mode, *common, *floor) for mode in modes for floor in floors]
    for choice in _Chooser(platforms.hardware, scheme, gpu, resource).terms() if endings else ():
        for rules, ending in product(_keyed(scheme, choice), endings):
            term = tidy((*rules, *ending))
            yield from before_and_after_discovery(platforms, term) if scheme.karpenter else (term,)


def _floors(platforms: Platforms, gpu: Gpu, scheme: Scheme | None) -> list[Selector]:
    """The alternative rules for `minDriver`: for nodes that publish a driver version, and for those that do not."""
    hardware = platforms.hardware
    published, unpublished = (driver_rule(hardware, gpu, key) for key in (hardware.gfd.driver[0], None))
    if scheme is hardware.gfd or not gpu.min_driver:
        return [published]
    # A whole card whose version is published has all the labels for GPU Feature Discovery's own term.
    covered = scheme and gpu.sharing == "exclusive" and hardware.gfd in platforms.schemes
    return [unpublished] if covered else [published, unpublished]


def _named_slice_terms(platforms: Platforms, gpu: Gpu, resource: str) -> list[Selector]:
    """Builds the terms for MIG's mixed strategy, where the resource names the slice and the product label the card."""
    hardware, gfd = platforms.hardware, platforms.hardware.gfd
    term = (*guards(platforms, gpu, resource), *driver_rule(hardware, gpu, gfd.driver[0]))
    if gpu.encoder:
        term = (at_least(f"{resource}.engines.encoder", 1), *term)
    if gpu.models:
        cards = spellings(hardware, gfd, gpu.vendor, "exclusive")
        names = [value for value, devices in cards.items() if not gpu.model_keys.isdisjoint(devices[0].names)]
        names += guesses(hardware, gfd, gpu, gpu.models)
        if not names:
            return []
        term = (one_of(gfd.model, names), *term)
    return _labelled_or_not(platforms, [(at_least(f"{resource}.count", 1), *term)], [term])


def guesses(hardware: Hardware, scheme: Scheme, gpu: Gpu, models: list[str]) -> list[str]:
    """Likely values for the models that the catalogue lacks. The names of slices and vGPUs cannot be guessed."""
    unknown = [model for model in models if not hardware.catalogue.named(model)] if scheme.model else []
    names = [value for model in unknown for value in scheme.guesses(model)]
    # A name with its maker's prefix was probably copied from a label.
    names += [model for model in unknown if naming.without_maker(model) != model]
    return list(filter(is_label_value, with_suffixes(scheme, names, gpu.sharing)))


def _mode_rules(scheme: Scheme, gpu: Gpu) -> list[Selector]:
    """The ways in which a scheme shows a sharing mode; none if it cannot."""
    sharing = gpu.sharing
    if sharing == "exclusive":
        return [()]
    if sharing == "time-slicing" and scheme.replicas and (scheme.name == GFD or sharing not in scheme.marks):
        return [(at_least(scheme.replicas, 2),)]
    if sharing == "mig" and scheme.mig_profile:
        return [(one_of(scheme.mig_profile, ()),)]
    if sharing == "vgpu" and scheme.fractions:
        return [()]  # the choice of the machine size says it
    # Any other fractional cloud instance offers no GPU resource until GPU Feature Discovery's labels are there too.
    marks = {} if sharing == "vgpu" and scheme.cloud else scheme.marks.get(sharing, {})
    return [(one_of(key, values),) for key, values in marks.items()]


def _keyed(scheme: Scheme, term: Selector) -> list[Selector]:
    """Expands a term into one for each value, if the scheme puts its values in the label keys."""
    terms: list[Selector] = [()]
    for rule in term:
        options = [one_of(f"{rule.key}.{value}", ()) for value in rule.values] if scheme.value_in_key else [rule]
        terms = [(*earlier, option) for earlier in terms for option in options]
    return terms


class _Chooser:
    """Builds the requirements on GPU model and size, in one scheme's labels."""

    def __init__(self, hardware: Hardware, scheme: Scheme, gpu: Gpu, resource: str) -> None:
        self.hardware, self.scheme, self.gpu, self.resource = hardware, scheme, gpu, resource
        self.known = spellings(hardware, scheme, gpu.vendor, gpu.sharing)
        self.cards = [card for card in hardware.catalogue.cards if card.vendor == gpu.vendor]
        self.by_ability = gpu.graphics or gpu.encoder
        self.tells_size = bool(scheme.memory and scheme.memory_unit)

    def terms(self) -> Iterator[Selector]:
        gpu, scheme = self.gpu, self.scheme
        if gpu.takes_any_card:
            yield from self._any_card()
        elif gpu.sharing == "vgpu" and scheme.fractions:
            yield from self._fractions()
        elif not (gpu.models or gpu.floor or gpu.slice or self.by_ability):
            yield ()
        elif gpu.sharing == "mig" and scheme.name != GFD:
            yield from self._partitions()
        elif gpu.sharing == "vgpu" and not (gpu.models and scheme.name == GFD):
            yield from self._vgpus()
        elif gpu.sharing in REPLICATED and gpu.floor:
            yield from self._shares()
        elif gpu.models or gpu.slice or (self.by_ability and (gpu.sharing == "mig" or scheme.value_in_key)):
            yield from self._listed()
        else:
            yield from self._all_but(1) if self.tells_size or not gpu.floor else self._listed()

    def _passes(self, device: Device, replicas: int = 1) -> bool:
        return objection(self.gpu, device._replace(sharing=self.gpu.sharing, replicas=replicas)) is None

    def _any_card(self) -> Iterator[Selector]:
        scheme = self.scheme
        if scheme.value_in_key:
            yield from self._listed()
        elif key := scheme.model or scheme.memory:
            yield (one_of(key, ()),)

    def _fractions(self) -> Iterator[Selector]:
        key = next(iter(self.scheme.marks["vgpu"]))
        devices = {size: self.hardware.read({key: size}, self.resource) for size in self.scheme.fractions}
        if sizes := [size for size, device in devices.items() if objection(self.gpu, device) is None]:
            yield (one_of(key, sizes),)

    def _models(self, values: list[str]) -> Requirement:
        """Requires one of these models, as a shared card is labelled: with -SHARED unless its resource is renamed.

        Beside a renamed resource, the plain one is whole cards.
        """
        if self.scheme.name == GFD and self.gpu.sharing in REPLICATED and naming.vendor_of(self.resource):
            renamed = self.resource.endswith(naming.RENAMED)
            values = [value for value in values if naming.parse_product(value).shared != renamed] or values
        return one_of(self.scheme.model, values)

    def _listed(self) -> Iterator[Selector]:
        """Yields terms that list the suitable models."""
        values = [value for value, devices in self.known.items() if all(map(self._passes, devices))]
        guessed = self._guesses()
        if listed := values + ([] if self.gpu.floor else guessed):
            yield (self._models(listed),)
        if guessed and self.gpu.floor and (size := self._size_rules(self.gpu.floor)):
            yield (one_of(self.scheme.model, guessed), *size)
        yield from self._variants([value for value in self.known if value not in values])

    def _guesses(self) -> list[str]:
        if self.gpu.sharing in ("mig", "vgpu"):
            return []
        return guesses(self.hardware, self.scheme, self.gpu, self.gpu.models)

    def _all_but(self, replicas: int) -> Iterator[Selector]:
        """Selects by the memory label, which admits cards that the catalogue lacks, and excludes known misfits."""
        need = self.gpu.floor * replicas
        size = self._size_rules(need) if need else ()
        misfits = [
            value
            for value, devices in self.known.items()
            if any(self._slips_through(device, size) and not self._passes(device, replicas) for device in devices)
        ]
        if (need and not size) or (self.by_ability and not self.scheme.model):
            return
        model = [one_of(self.scheme.model, ())] if self.by_ability else []
        if misfits and not self.scheme.value_in_key:
            model.append(none_of(self.scheme.model, misfits))
        yield (*model, *size)
        if replicas == 1:
            yield from self._variants(misfits)

    def _slips_through(self, device: Device, size: Selector) -> bool:
        return all(rule.accepts(self._memory_value(device.size or 0)) for rule in size)

    def _variants(self, values: list[str]) -> Iterator[Selector]:
        """Yields a term with a memory range for each value, such as a100, of which only some sizes are suitable."""
        for value in values if self.tells_size and not self.scheme.memory_suffix else ():
            for device in filter(self._passes, self.known[value]):
                least, most = (int(self._memory_value((device.size or 0) * share)) for share in (TOLERANCE, 1.02))
                key = self.scheme.memory
                yield one_of(self.scheme.model, [value]), at_least(key, least), at_most(key, most)

    def _memory_value(self, gib: float) -> str:
        return f"{math.ceil(gib * (1024 if self.scheme.memory_unit == 'MiB' else 1))}{self.scheme.memory_suffix}"

    def _size_rules(self, need: float, above: float = 0) -> Selector:
        """Requires `need` GiB by the memory label. Returns no rule if the scheme cannot express that."""
        key = self.scheme.memory
        if not self.tells_size:
            return ()
        if self.scheme.memory_suffix:
            sizes = sorted({card.memory for card in self.cards if card.memory >= need})
            return (one_of(key, map(self._memory_value, sizes)),) if sizes else ()
        tolerance = _SLICE_TOLERANCE if self.gpu.sharing == "mig" else TOLERANCE
        rule = at_least(key, max(int(self._memory_value(need * tolerance)), int(self._memory_value(above)) + 1))
        return (rule, at_most(key, _LARGEST_MIB)) if self.scheme.name == GFD else (rule,)

    def _shares(self) -> Iterator[Selector]:
        """Yields a term for each size of card, with the most replicas that leave a desktop `minMemory`."""
        if not self.scheme.replicas:
            return
        bearing: dict[int, list[str]] = {}
        for value, devices in self.known.items():
            most = int(min(device.size or 0 for device in devices) / self.gpu.floor + 1e-9)
            if most > 1 and all(map(self._passes, devices)):
                bearing.setdefault(most, []).append(value)
        by_name = self.gpu.models or self.by_ability or not self.tells_size
        for most, values in sorted(bearing.items()):
            choices = [(self._models(values),)] if by_name else self._all_but(most)
            yield from ((*choice, at_most(self.scheme.replicas, most)) for choice in choices)

    def _partitions(self) -> Iterator[Selector]:
        """Yields the MIG term for a scheme in which one label names the card and another the slice."""
        gpu, scheme = self.gpu, self.scheme
        profiles = [gpu.slice] if gpu.slice else [profile for card in self.cards for profile in card.mig]
        profiles = [name for name in profiles if not resource_objection(gpu, SLICE_PREFIX + name)]
        profiles = [name for name in profiles if gpu.slice or not name.endswith(("me", ".all"))]
        term: list[Requirement] = [one_of(scheme.mig_profile, profiles)]
        if gpu.models or gpu.encoder:
            values = [value for value, devices in self.known.items() if all(map(self._card_will_do, devices))]
            values += guesses(self.hardware, scheme, gpu, gpu.models)
            if not values:
                return
            term.insert(0, one_of(scheme.model, values))
        if profiles and scheme.mig_profile:
            yield tuple(term)

    def _card_will_do(self, device: Device) -> bool:
        named = not self.gpu.models or any(model_key(model) in device.names for model in self.gpu.models)
        return named and bool(device.encoder or not self.gpu.encoder)

    def _vgpus(self) -> Iterator[Selector]:
        """Selects vGPUs by memory, as their types are too many to list.

        Only the compute types, which show as 3D controllers, can lack graphics or an encoder.
        """
        gpu = self.gpu
        smaller = [size for card in self.cards if card.vgpu for size in vgpu_sizes(card) if size < gpu.floor]
        size = self._size_rules(gpu.floor, above=max(smaller, default=0)) if gpu.floor else ()
        if not gpu.models and (size or not gpu.floor) and (self.scheme.name == GFD or not self.by_ability):
            yield (*size, *([none_of(PCI_CLASS, ["compute"])] if self.by_ability else []))
        encoding = [name for name, (device, *_) in self.known.items() if name.endswith("C") and self._passes(device)]
        if gpu.encoder and encoding and self.scheme.name == GFD:
            yield (one_of(self.scheme.model, encoding),)
