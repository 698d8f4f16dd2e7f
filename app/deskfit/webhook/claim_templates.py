"""Creates the ResourceClaimTemplates of profiles with `allocation: dra`, and removes those that nothing uses.

A template must be in its Pod's namespace. A Pod without one is admitted all the same, and then waits with no condition.
"""

import asyncio
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import islice

import jsonpatch

from deskfit.admission.reviews import Decision, decide, namespace_of, object_of, one_line, title_of
from deskfit.engine.engine import Engine
from deskfit.kube.cache_lock import Busy, CacheLock
from deskfit.kube.client import Api, ApiError, Conflict, NotFound
from deskfit.kube.lookups import LookupFailed
from deskfit.model.device_claims import get_claim_references
from deskfit.model.fields import InvalidObject, Json, descend, identity
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.kinds import CLAIM_TEMPLATE, POD, PROFILE, RESOURCE_CLAIM
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.workloads import profile_named_by
from deskfit.profiles.claims import TEMPLATE_PREFIX, templates_of
from deskfit.profiles.schema import DesktopProfile, parse_profile

log = logging.getLogger(__name__)

MADE_BY_DESKFIT = "deskfit.io/claim-template"
_SWEEP_SECONDS = 30.0
_TIMEOUT = 2.0
_MOST_RESTORED = 20  # in one sweep
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")

_Key = tuple[str, str]  # a template's namespace and name


def _uses_dra(profile: DesktopProfile | None) -> bool:
    return profile is not None and any(gpu and gpu.uses_dra for gpu in profile.spec.tiers)


def refusal(engine: Engine, request: Json, *, mutating: bool) -> Decision | None:
    """Refuses a DRA profile, or a new workload that uses one, when the webhook may not create templates."""
    try:
        obj, old = object_of(request), object_of(request, "oldObject")
        if is_profile := obj.get("kind") == PROFILE.name:
            profile = parse_profile(obj) if obj.get("spec") != old.get("spec") else None
        else:
            profile = None if old else engine.profiles.get(profile_named_by(obj) or "")
    except InvalidObject:
        return None  # the engine has said why
    if profile is None or not _uses_dra(profile):
        return None
    namespace = "" if is_profile else namespace_of(request, obj)
    mode = "enforce" if mutating or is_profile else engine.mode(namespace)
    message = f"profile {profile.name} has allocation: dra, and deskfit may not create its ResourceClaimTemplates"
    hint = "set the chart's value dra.createTemplates to true (deskfit serve --claim-templates)"
    finding = Finding(RuleId.INVALID_PROFILE, Severity.ERROR, (), message, hints=(hint,))
    return decide(title_of(obj, namespace), [finding], mode)


class ClaimTemplates:
    """Creates and removes templates, from the event loop. Every replica sweeps, as doing either twice is harmless."""

    def __init__(self, api: Api, lock: CacheLock) -> None:
        self.failures = 0
        self._api, self._lock = api, lock
        self._unused: set[str] = set()  # the UIDs of those that nothing used at the last sweep

    def lacking(self, engine: Engine, request: Json, decision: Decision) -> Json | None:
        """The template that has to be created for a Pod that is being admitted."""
        if request.get("dryRun") or request.get("operation") != "CREATE":
            return None
        pod = object_of(request)
        profile = engine.profiles.get(profile_named_by(pod) or "")
        if not _uses_dra(profile):
            return None
        namespace = namespace_of(request, pod)
        references = get_claim_references(descend(jsonpatch.apply_patch(pod, decision.patch), "spec"), ("spec",))
        present = engine.fleet.store(CLAIM_TEMPLATE, namespace)
        templates = templates_of(references, profile, engine.hardware.catalogue, namespace)
        return next((template for template in templates if identity(template)[1] not in present), None)

    async def create(self, template: Json) -> None:
        """Creates a template unless it exists. Raises LookupFailed, whose text is fit to show to the requester."""
        namespace, name = identity(template)
        if not _NAMESPACE.fullmatch(namespace):
            raise InvalidObject(("metadata", "namespace"), "is not the name of a namespace")
        labelled = template | {"metadata": template["metadata"] | {"labels": {MADE_BY_DESKFIT: "true"}}}
        try:
            async with asyncio.timeout(_TIMEOUT):
                await asyncio.to_thread(self._api.create, CLAIM_TEMPLATE.path(namespace), labelled)
        except Conflict:
            pass  # another review was quicker
        except NotFound:
            raise LookupFailed("its claim needs resource.k8s.io/v1, which came with Kubernetes 1.34") from None
        except (ApiError, TimeoutError) as error:
            cause = one_line(str(error)) or "the API server did not answer"
            raise LookupFailed(f"its ResourceClaimTemplate {name} could not be created: {cause}") from None

    async def run(self, engine: Callable[[], Engine]) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            try:
                await self.sweep(engine())
            except (ApiError, LookupFailed, Busy) as error:
                self.failures += 1
                log.warning("could not tidy the claim templates", extra={"fields": {"cause": str(error)}})

    async def sweep(self, engine: Engine) -> None:
        """Deletes the templates that were unused in two sweeps running, and recreates those that Pending Pods lack."""
        if engine.blind or not {CLAIM_TEMPLATE.name, RESOURCE_CLAIM.name, POD.name} <= engine.fleet.listed:
            self._unused.clear()
            return
        own = await asyncio.to_thread(self._own_templates)
        unused, lacking = await self._lock.read(partial(_survey, engine, own), patience=_TIMEOUT)
        due, self._unused = [key for key in unused if own[key] in self._unused], {own[key] for key in unused}
        for key in due:
            with suppress(NotFound, Conflict):
                await asyncio.to_thread(self._api.delete, CLAIM_TEMPLATE.path(*key), uid=own[key])
        for template in lacking:
            await self.create(template)

    def _own_templates(self) -> dict[_Key, str]:
        pages = self._api.pages(CLAIM_TEMPLATE.path(), {"labelSelector": f"{MADE_BY_DESKFIT}=true"})
        found = {identity(obj): obj["metadata"]["uid"] for page in pages for obj in page.items}
        return {key: uid for key, uid in found.items() if key[1].startswith(TEMPLATE_PREFIX)}


def _survey(engine: Engine, own: dict[_Key, str]) -> tuple[list[_Key], list[Json]]:
    """Which of these templates nothing uses, and the templates that Pending desktops lack."""
    fleet = engine.fleet
    awaited: set[_Key] = set()
    lacking: dict[_Key, Json] = {}
    for pod in fleet.pods.each(fleet.pods.unbound):
        awaited.update((pod.namespace, reference.template) for reference in pod.unallocated)
        profile = engine.profiles.get(pod.labels.get(PROFILE_LABEL, ""))
        for template in templates_of(pod.unallocated, profile, engine.hardware.catalogue, pod.namespace):
            if identity(template)[1] not in fleet.store(CLAIM_TEMPLATE, pod.namespace):
                lacking[identity(template)] = template
    # A claim does not name its template, but it is a copy of its spec.
    claimed = {
        namespace: {claim.spec for claim in fleet.store(RESOURCE_CLAIM, namespace).values() if claim.owner}
        for namespace in {namespace for namespace, _ in own}
    }
    unused = [
        (namespace, name)
        for namespace, name in own.keys() - awaited
        if (spec := fleet.store(CLAIM_TEMPLATE, namespace).get(name)) and spec not in claimed[namespace]
    ]
    return unused, list(islice(lacking.values(), _MOST_RESTORED))
