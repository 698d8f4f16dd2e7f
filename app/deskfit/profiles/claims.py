"""A profile with `allocation: dra` as a ResourceClaimTemplate, and the claim that its Pods get."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256

import orjson

from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.device_claims import ClaimReference, ClaimSpec, get_claim_references, with_templates
from deskfit.model.fields import Json, each_map, get_list, get_map
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pods import PodShape
from deskfit.profiles.claims_selectors import DRIVERS, MIG_CLASS, preferences, requirements
from deskfit.profiles.gpu.catalogue import Catalogue
from deskfit.profiles.gpu.naming import vendor_of
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.schema import DesktopProfile

ENTRY = "deskfit-gpu"  # the claim's name inside the Pod
TEMPLATE_PREFIX = "deskfit-"
PCIE_ROOT = "resource.kubernetes.io/pcieRoot"


def claim_template(gpu: Gpu, catalogue: Catalogue, namespace: str) -> Json:
    """A template's spec cannot be changed, so it is named by its digest. Do not write to the spec."""
    name, spec = _named_spec(gpu.model_dump_json(by_alias=True, exclude_none=True), catalogue)
    return {
        "apiVersion": kinds.CLAIM_TEMPLATE.api_version,
        "kind": kinds.CLAIM_TEMPLATE.name,
        "metadata": {"name": name, "namespace": namespace},
        "spec": spec,
    }


@lru_cache(maxsize=256)
def _named_spec(section: str, catalogue: Catalogue) -> tuple[str, Json]:
    gpu = Gpu.model_validate_json(section)
    required = requirements(gpu, catalogue)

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


def add_claim(draft: PodEdit, container_index: int, gpu: Gpu, catalogue: Catalogue, namespace: str) -> Json:
    """Gives a container the profile's claim, and returns the template. It replaces an earlier profile's claim."""
    template, spec = claim_template(gpu, catalogue, namespace), draft.pod["spec"]
    wanted = {"name": ENTRY, "resourceClaimTemplateName": template["metadata"]["name"]}
    entries = [entry for entry, _ in each_map(spec, "resourceClaims", ("spec",))]
    if wanted not in entries:
        draft.set(("spec",), "resourceClaims", [*(entry for entry in entries if entry.get("name") != ENTRY), wanted])
    at = ("spec", "containers", container_index)
    resources = get_map(get_list(spec, "containers", ("spec",))[container_index], "resources", at)
    used = [entry for entry, _ in each_map(resources, "claims", (*at, "resources"))]
    if not any(entry.get("name") == ENTRY for entry in used):
        draft.set((*at, "resources"), "claims", [*used, {"name": ENTRY}])
    return template


def templates_of(
    references: Iterable[ClaimReference], profile: DesktopProfile | None, catalogue: Catalogue, namespace: str
) -> list[Json]:
    """The profile's templates that a Pod with these claims refers to."""
    names = {reference.template for reference in references if reference.name == ENTRY}
    if not names or profile is None:
        return []
    made = (claim_template(gpu, catalogue, namespace) for gpu in profile.spec.tiers if gpu and gpu.uses_dra)
    return [template for template in made if template["metadata"]["name"] in names][:1]


def expecting_templates(pod: PodShape, profiles: Mapping[str, DesktopProfile], catalogue: Catalogue) -> PodShape:
    """The webhook creates a template along with its first Pod, so that Pod is judged as if it were there."""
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
