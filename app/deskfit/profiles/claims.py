"""Builds the ResourceClaimTemplate of a profile with `allocation: dra`, and gives its Pods a claim."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256

import orjson

from deskfit.fleet.fleet import Fleet, derived_from
from deskfit.model import kinds
from deskfit.model.device_claims import ClaimReference, ClaimSpec, get_claim_references, with_templates
from deskfit.model.fields import Json, each_map, get_list, get_map
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pods import PodShape
from deskfit.profiles.gpu import naming
from deskfit.profiles.gpu.catalogue import Catalogue
from deskfit.profiles.gpu.data import GFD, Card
from deskfit.profiles.gpu.naming import vendor_of
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.hardware import TOLERANCE
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.schema import DesktopProfile

ENTRY = "deskfit-gpu"  # the claim's name inside the Pod
TEMPLATE_PREFIX = "deskfit-"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"
DRIVERS = {"nvidia": "gpu.nvidia.com", "amd": "gpu.amd.com"}  # each is also the name of its class of whole cards
MIG_CLASS = "mig.nvidia.com"
_VGPU = "-[0-9]+(Q|A|B[0-9]?|C|CME)$"  # the driver gives a vGPU the type of a card, so only its name tells
_MOST_PREFERENCES = 7  # firstAvailable holds eight entries, and the last takes any device that will do
_REPORTED_AT_MOST = 1.08  # of the nominal size
_MAKERS = "((nvidia|tesla|geforce|amd|instinct|radeon)[-_ ]*)*"
_BUILD = "([-_ ](sxm[0-9]?|pcie|hbm[0-9]e?|[0-9]+gb?|oam|vf|generation))*"


def claim_template(gpu: Gpu, catalogue: Catalogue, namespace: str, *, unshared: bool = False) -> Json:
    """Builds a ResourceClaimTemplate, named by the digest of its immutable spec. Do not write to the cached spec.

    `unshared` rules out devices that serve several claims. Only a cluster that can have such accepts that selector.
    """
    name, spec = _named_spec(gpu.model_dump_json(by_alias=True, exclude_none=True), catalogue, unshared)
    return {
        "apiVersion": kinds.CLAIM_TEMPLATE.api_version,
        "kind": kinds.CLAIM_TEMPLATE.name,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


@lru_cache(maxsize=256)
def _named_spec(section: str, catalogue: Catalogue, unshared: bool) -> tuple[str, Json]:
    gpu = Gpu.model_validate_json(section)
    required = requirements(gpu, catalogue) + ["!device.allowMultipleAllocations"] * unshared

    def asking(*more: str) -> Json:
        selectors = [{"cel": {"expression": expression}} for expression in (*required, *more)]
        device_class = MIG_CLASS if gpu.sharing == "mig" else DRIVERS[gpu.vendor]
        return {"deviceClassName": device_class, "count": gpu.count} | ({"selectors": selectors} if selectors else {})

    request: Json = {"name": "gpu"}
    if preferred := preferences(gpu, catalogue):
        choices = [{"name": f"choice-{number}", **asking(wish)} for number, wish in enumerate(preferred, 1)]
        request["firstAvailable"] = [*choices, {"name": "any", **asking()}]
    else:
        request["exactly"] = asking()
    devices: Json = {"requests": [request]}
    if gpu.align_with:
        devices["requests"].append({"name": "aligned", "exactly": {"deviceClassName": gpu.align_with, "count": 1}})
        devices["constraints"] = [{"matchAttribute": PCIE_ROOT}]
    spec = {"spec": {"devices": devices}}
    return TEMPLATE_PREFIX + sha256(orjson.dumps(spec, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16], spec


@derived_from(kinds.RESOURCE_SLICE)
def has_shareable_devices(fleet: Fleet) -> bool:
    return any(device.shareable for one in fleet.store(kinds.RESOURCE_SLICE).values() for device in one.devices)


def add_claim(draft: PodEdit, container_index: int, template: Json) -> None:
    """Gives a container the claim of a profile's template. It replaces an earlier profile's claim."""
    spec = draft.pod["spec"]
    wanted = {"name": ENTRY, "resourceClaimTemplateName": template["metadata"]["name"]}
    entries = [entry for entry, _ in each_map(spec, "resourceClaims", ("spec",))]
    if wanted not in entries:
        draft.set(("spec",), "resourceClaims", [*(entry for entry in entries if entry.get("name") != ENTRY), wanted])
    at = ("spec", "containers", container_index)
    resources = get_map(get_list(spec, "containers", ("spec",))[container_index], "resources", at)
    used = [entry for entry, _ in each_map(resources, "claims", (*at, "resources"))]
    if not any(entry.get("name") == ENTRY for entry in used):
        draft.set((*at, "resources"), "claims", [*used, {"name": ENTRY}])


def templates_of(
    references: Iterable[ClaimReference], profile: DesktopProfile | None, catalogue: Catalogue, namespace: str
) -> list[Json]:
    """The profile's templates that a Pod with these claims refers to."""
    names = {reference.template for reference in references if reference.name == ENTRY}
    if not names or profile is None:
        return []
    sections = [gpu for gpu in profile.spec.tiers if gpu and gpu.uses_dra]
    made = (
        claim_template(gpu, catalogue, namespace, unshared=unshared) for unshared in (False, True) for gpu in sections
    )
    return [template for template in made if template["metadata"]["name"] in names][:1]


def expecting_templates(pod: PodShape, profiles: Mapping[str, DesktopProfile], catalogue: Catalogue) -> PodShape:
    """Resolves a Pod's claims as if its profile's template existed: the webhook creates it with the first Pod."""
    if not pod.device_claims:
        return pod
    profile = profiles.get(pod.labels.get(PROFILE_LABEL, ""))
    templates = templates_of(pod.device_claims, profile, catalogue, pod.namespace)
    return replace(pod, device_claims=with_templates(pod.device_claims, templates)) if templates else pod


def own_gpu_claim(pod: Json, namespace: str, fleet: Fleet) -> str | None:
    """The name of a claim for a GPU that the Pod's author wrote."""
    references = get_claim_references(get_map(pod, "spec", ()), ("spec",))
    return next((one.name for one in references if one.name != ENTRY and _is_for_gpu(one, namespace, fleet)), None)


def _is_for_gpu(reference: ClaimReference, namespace: str, fleet: Fleet) -> bool:
    spec: ClaimSpec | None = fleet.store(kinds.CLAIM_TEMPLATE, namespace).get(reference.template)
    if claim := fleet.store(kinds.RESOURCE_CLAIM, namespace).get(reference.claim):
        spec = claim.spec
    if spec is None:
        # It is not in the view, or not yet, so its names are all that there is to go by.
        return any(_names_gpu(name) for name in (reference.name, reference.template, reference.claim))
    classes = {alternative.device_class for alternative in spec.alternatives if not alternative.admin_access}
    return any(is_gpu_class(name, fleet) for name in classes)


def is_gpu_class(name: str, fleet: Fleet) -> bool:
    found = fleet.store(kinds.DEVICE_CLASS).get(name)
    if _names_gpu(name) or found is None:
        return _names_gpu(name)
    drivers = DRIVERS.values()
    return bool(vendor_of(found.extended_resource)) or any(d in text for text in found.selectors for d in drivers)


def _names_gpu(name: str) -> bool:
    return "gpu" in name or "mig" in name.replace(".", "-").split("-")


def requirements(gpu: Gpu, catalogue: Catalogue) -> list[str]:
    """Returns the CEL selectors that a device must all meet."""
    found = []
    if gpu.vendor == "amd":  # its class holds partitions too
        found.append(_attribute(gpu, "type", " == 'amdgpu'"))
    if gpu.models:
        found.append(_is_model(gpu, catalogue, gpu.models))
    if gpu.floor:
        found.append(_capacity(gpu, "memory", f"compareTo({_mebibytes(_least_reported(gpu, catalogue))}) >= 0"))
    found += _for_slices(gpu, catalogue) if gpu.sharing == "mig" else _for_whole_cards(gpu, catalogue)
    if gpu.min_driver:
        found.append(_attribute(gpu, "driverVersion", f".major() >= {gpu.min_driver}"))
    return found


def preferences(gpu: Gpu, catalogue: Catalogue) -> list[str]:
    """Returns CEL selectors to try in order: the preferred models, or else sizes that double from the smallest."""
    if gpu.preferred_models:
        return [_is_model(gpu, catalogue, [model]) for model in gpu.preferred_models[:_MOST_PREFERENCES]]
    sizes = sorted(size for size in _sizes(gpu, _allowed(gpu, catalogue)) if size >= gpu.floor)
    if gpu.slice or not sizes:
        return []
    ceilings = {max(size for size in sizes if size <= sizes[0] * factor) for factor in (1, 2, 4)} - {sizes[-1]}
    limits = [_mebibytes(size * _REPORTED_AT_MOST) for size in sorted(ceilings)]
    return [_capacity(gpu, "memory", f"isLessThan({limit})") for limit in limits]


def _for_whole_cards(gpu: Gpu, catalogue: Catalogue) -> Iterator[str]:
    """Yields selectors that rule out vGPUs, compute chips and the catalogue's unfit cards."""
    if gpu.vendor == "nvidia":
        yield "!({})".format(_attribute(gpu, "productName", f".matches('{_VGPU}')"))
    if gpu.vendor == "nvidia" and (gpu.graphics or gpu.encoder):
        capability = f"device.attributes['{DRIVERS[gpu.vendor]}'].cudaComputeCapability"
        is_compute = f"{capability}.major() in [9, 10] || {capability}.major() == 8 && {capability}.minor() == 0"
        yield f"!(has({capability}) && ({is_compute}))"
    least = _least_reported(gpu, catalogue)
    unfit = [
        card
        for card in _allowed(gpu, catalogue)
        if card.memory >= least
        and (card.memory < gpu.floor or (gpu.graphics and not card.graphics) or (gpu.encoder and not card.encoder))
    ]
    if names := _product_names(unfit):
        yield f"!({_is_among(gpu, names)})"
    if gpu.vendor == "amd" and (gpu.graphics or gpu.encoder):
        yield "!({})".format(_attribute(gpu, "productName", ".contains('Instinct')"))


def _for_slices(gpu: Gpu, catalogue: Catalogue) -> Iterator[str]:
    least = _least_reported(gpu, catalogue)
    if gpu.slice:
        yield _attribute(gpu, "profile", f".replace('+', '.') == '{gpu.slice}'")
    elif too_small := sorted(size for size in _sizes(gpu, _allowed(gpu, catalogue)) if least <= size < gpu.floor):
        sizes = "|".join(f"{size:g}" for size in too_small)
        yield "!({})".format(_attribute(gpu, "profile", f".matches('g[.]({sizes})gb')"))
    if gpu.graphics:
        yield _attribute(gpu, "profile", ".endsWith('gfx')")
    if gpu.encoder:
        yield _capacity(gpu, "encoders", "isGreaterThan(quantity('0'))")


def _allowed(gpu: Gpu, catalogue: Catalogue) -> list[Card]:
    if gpu.models:
        return [card for model in gpu.models for card in catalogue.named(model)]
    return [card for card in catalogue.cards if card.vendor == gpu.vendor]


def _sizes(gpu: Gpu, cards: Iterable[Card]) -> set[float]:
    """The nominal sizes of these cards, or of their slices."""
    if gpu.sharing == "mig":
        return {size for card in cards for profile in card.mig if (size := naming.size_in_name(profile))}
    return {card.memory for card in cards}


def _least_reported(gpu: Gpu, catalogue: Catalogue) -> float:
    """The least memory, in GiB, that a suitable device may report. A card sold as 24 GiB reports 22.5."""
    sizes = _sizes(gpu, (card for card in catalogue.cards if card.vendor == gpu.vendor))
    smallest = min((size for size in sizes if size >= gpu.floor), default=gpu.floor)
    return min(gpu.floor, smallest * TOLERANCE)


def _is_model(gpu: Gpu, catalogue: Catalogue, models: Iterable[str]) -> str:
    """Builds a CEL test for these models: the catalogue's spellings, and each name with any maker and build."""
    tests, cards, patterns = [], [], []
    for model in models:
        cards += catalogue.named(model)
        patterns.append("[-_. ]*".join(re.findall("[a-z]+|[0-9]+", naming.without_maker(model).lower())))
    if _product_names(cards):
        tests.append(_is_among(gpu, _product_names(cards)))
    if patterns:
        tests.append(_attribute(gpu, "productName", f".matches('(?i)^{_MAKERS}({'|'.join(patterns)}){_BUILD}$')"))
    return " || ".join(tests)


def _product_names(cards: Iterable[Card]) -> list[str]:
    """The cards' product names as node labellers spell them. The list's repr is valid CEL."""
    names = {name for card in cards for name in card.spellings.get(GFD if card.vendor == "nvidia" else "amd", ())}
    return sorted(name for name in names if re.fullmatch("[A-Za-z0-9._-]+", name))


def _is_among(gpu: Gpu, names: list[str]) -> str:
    separator = "-" if gpu.vendor == "nvidia" else "_"
    return _attribute(gpu, "productName", f".replace(' ', '{separator}') in {names}")


def _attribute(gpu: Gpu, name: str, test: str) -> str:
    """Builds a CEL test of a device attribute, guarded by has().

    With orValue, the API server cannot bound the result's length, and refuses the selector as too costly.
    """
    value = f"device.attributes['{DRIVERS[gpu.vendor]}'].{name}"
    return f"has({value}) && {value}{test}"


def _capacity(gpu: Gpu, name: str, test: str) -> str:
    amount = f"device.capacity['{DRIVERS[gpu.vendor]}'].{name}"
    return f"has({amount}) && {amount}.{test}"


def _mebibytes(gibibytes: float) -> str:
    return f"quantity('{int(gibibytes * 1024)}Mi')"
