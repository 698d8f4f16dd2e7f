"""Judges a Pod that exists as it is: nothing is injected, no quota can refuse it, and its device claims are its own."""

from collections.abc import Iterator
from dataclasses import replace

from deskfit.context import Context
from deskfit.fleet.fleet import Fleet
from deskfit.model import kinds
from deskfit.model.device_claims import made_claims
from deskfit.model.fields import Json, identity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.pod_info import PodInfo
from deskfit.profiles.choices import NO_GPU, Choice
from deskfit.profiles.injection import Injection, Injector, applied_profile
from deskfit.profiles.schema import DesktopProfile, ProfileSpec
from deskfit.scheduler.devices.needs import why_no_claim


class _AddsNothing(Injector):
    def choices(self, profile: DesktopProfile, pod: Json | None = None) -> tuple[Choice, ...]:
        offered = super().choices(profile, pod)
        return offered[:1] if pod else offered

    def inject(self, pod: Json, profile: DesktopProfile, namespace: str, choice: Choice | None = None) -> Injection:
        return Injection(pod, [], (), self.choices(profile, pod)[0] if profile.digest else NO_GPU)


def after_admission(context: Context, pod: PodInfo) -> Context:
    fleet = context.fleet.copy(share_indexes=True)
    fleet.clear(kinds.QUOTA)
    fleet.clear(kinds.LIMIT_RANGE)
    settings = replace(
        context.settings,
        extended_resource_toleration="absent",
        pod_node_selector="absent",
        pod_toleration_restriction="absent",
        added_tolerations=(),
    )
    profiles = {}
    if (name := pod.labels.get(PROFILE_LABEL)) is not None:
        profile = context.profiles.get(name)
        # Only the profile that was injected can put the Pod's node rules into words.
        injected = profile and applied_profile(pod.applied) == (name, profile.digest)
        profiles[name] = profile if profile and injected else DesktopProfile(name, "", ProfileSpec())
    injector = _AddsNothing(context.hardware, fleet)
    return replace(context, fleet=fleet, injector=injector, profiles=profiles, settings=settings, memo={})


def with_own_claims(pod: Json) -> Json:
    """Points a Pod at the ResourceClaims already made for it, so that their templates and quotas no longer matter."""
    entries = [
        {
            "name": one.name,
            **({"resourceClaimName": one.claim} if one.claim else {"resourceClaimTemplateName": one.template}),
        }
        for one in made_claims(pod)
    ]
    return {**pod, "spec": {**pod["spec"], "resourceClaims": entries}} if entries else pod


def missing_claims(fleet: Fleet, pod: Json) -> Iterator[str]:
    namespace = identity(pod)[0]
    for one in made_claims(pod):
        if one.claim:
            if kinds.RESOURCE_CLAIM.name in fleet.listed and one.claim not in fleet.store(
                kinds.RESOURCE_CLAIM, namespace
            ):
                yield f"ResourceClaim {one.claim} does not exist, so the scheduler does not try the pod"
        elif kinds.CLAIM_TEMPLATE.name in fleet.listed:
            awaited = "the controller has yet to do that; its FailedResourceClaimCreation events tell of any error"
            cause = why_no_claim(fleet, namespace, one) or awaited
            yield f"the scheduler does not try the pod until its claim {one.name} is made: {cause}"
