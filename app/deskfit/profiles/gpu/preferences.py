"""Preferred node terms: the profile's preferred models, or else the smallest device that will do."""

from collections.abc import Iterator, Sequence

from deskfit.model.fields import Labels
from deskfit.model.selectors import Selector
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.data import GFD
from deskfit.profiles.gpu.devices import Device
from deskfit.profiles.gpu.platforms import Platforms
from deskfit.profiles.gpu.rules import at_most, none_of, one_of
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.gpu.spellings import spellings
from deskfit.profiles.gpu.terms import guesses
from deskfit.profiles.hardware import Hardware, Signature, objection

Preference = tuple[int, Selector]
_Shown = Sequence[tuple[Labels, Device]]
_MODEL_WEIGHT = 100
_SIZE_WEIGHT = 50  # a preference that someone wrote can outweigh it
_MOST_SIZES = 8
_SIZES_FROM_ZERO = 3


def preferences(platforms: Platforms, gpu: Gpu, resource: str, signatures: Sequence[Signature]) -> list[Preference]:
    hardware = platforms.hardware
    shown = [(labels, hardware.read(labels, resource)) for labels in map(dict, signatures)]
    shown = [(labels, device) for labels, device in shown if objection(gpu, device) is None]
    if gpu.preferred_models:
        return list(_by_model(platforms, gpu, resource, shown))
    if naming.slice_of(resource):
        return []
    return list(_by_size(hardware, shown) if shown else _by_catalogue_size(platforms, gpu))


def _weight(most: int, rank: int, ranks: int) -> int:
    return max(1, round(most * (ranks - rank) / ranks))


def _by_model(platforms: Platforms, gpu: Gpu, resource: str, shown: _Shown) -> Iterator[Preference]:
    hardware = platforms.hardware
    sharing = "exclusive" if naming.slice_of(resource) else gpu.sharing
    schemes = [s for s in platforms.schemes if s.model and gpu.vendor in s.vendors and not s.value_in_key]
    for scheme in schemes:
        devices = {value: each[0] for value, each in spellings(hardware, scheme, gpu.vendor, sharing).items()}
        if gpu.sharing != "exclusive" and (gpu.sharing not in scheme.marks or scheme.karpenter):
            devices = {}
        elif scheme.name == GFD and sharing in ("mig", "vgpu"):
            devices = {value: device for value, device in devices.items() if objection(gpu, device) is None}
        devices |= {labels[scheme.model]: device for labels, device in shown if labels.get(scheme.model)}
        # A node with two schemes' labels must not score twice.
        once = (none_of(schemes[0].model, ()),) if scheme is not schemes[0] and schemes[0].name == GFD else ()
        for rank, model in enumerate(gpu.preferred_models):
            values = [value for value, device in devices.items() if naming.model_key(model) in device.names]
            devices = {value: device for value, device in devices.items() if value not in values}
            if values := values or (guesses(hardware, scheme, gpu, [model]) if devices else []):
                yield _weight(_MODEL_WEIGHT, rank, len(gpu.preferred_models)), (one_of(scheme.model, values), *once)


def _by_size(hardware: Hardware, shown: _Shown) -> Iterator[Preference]:
    """Ranks the sizes that the fleet has. The largest gets no term."""
    sizes = sorted({device.memory for _, device in shown if device.memory})[:-1][:_MOST_SIZES]
    models = [key for scheme in hardware.schemes for key in (scheme.model, scheme.memory) if key]
    details = [key for scheme in hardware.marking for key in (scheme.memory, scheme.replicas, scheme.mig_profile)]
    ranked: dict[tuple[int, str, Selector], list[str]] = {}
    for labels, device in shown:
        key = next((key for key in models if key in labels), None)
        if key and device.memory in sizes:
            namesakes = [
                other for other, found in shown if other.get(key) == labels[key] and found.memory != device.memory
            ]
            telling = [
                name for name in details if name in labels and any(o.get(name) != labels[name] for o in namesakes)
            ]
            rest = [one_of(name, [labels[name]]) for name in telling]
            rest += [
                none_of(name, ())
                for name in models[: models.index(key)]
                if any(name in o and key in o for o, _ in shown)
            ]
            ranked.setdefault((sizes.index(device.memory), key, tuple(rest)), []).append(labels[key])
    for (rank, key, others), values in sorted(ranked.items()):
        yield _weight(_SIZE_WEIGHT, rank, len(sizes)), (one_of(key, values), *others)


def _by_catalogue_size(platforms: Platforms, gpu: Gpu) -> Iterator[Preference]:
    """Prefers the catalogue's smaller sizes, when no node is known. Weights add up, so the smallest scores most."""
    hardware, gfd = platforms.hardware, platforms.hardware.gfd
    if gfd in platforms.schemes and gpu.sharing not in naming.REPLICATED:
        devices = [device for each in spellings(hardware, gfd, gpu.vendor, gpu.sharing).values() for device in each]
        sizes = sorted({device.size for device in devices if device.size and objection(gpu, device) is None})
        for size in sizes[:-1][:_SIZES_FROM_ZERO]:
            yield _SIZE_WEIGHT // _SIZES_FROM_ZERO, (at_most(gfd.memory, int(size * 1024)),)
