"""Turns a profile into a patch for one Pod."""

from typing import NamedTuple

from deskfit.fleet.bits import Bits
from deskfit.fleet.fleet import Fleet
from deskfit.model.fields import Json, identity
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import NAMESPACE_NAME
from deskfit.model.pod_info import Owner
from deskfit.model.selectors import Selector, matches
from deskfit.profiles import record
from deskfit.profiles.applying import Application
from deskfit.profiles.checks import PROFILE_PATH
from deskfit.profiles.choices import NO_GPU, Choice, settled_choice
from deskfit.profiles.containers import ProfileConflict
from deskfit.profiles.gpu.naming import vm_device
from deskfit.profiles.gpu.spec import resource_objection
from deskfit.profiles.gpu.wrong_pools import WrongPool
from deskfit.profiles.hardware import Hardware, vm_objection
from deskfit.profiles.incoming import read_pod
from deskfit.profiles.plans import Planner
from deskfit.profiles.record import withdraw
from deskfit.profiles.schema import DesktopProfile


class Injection(NamedTuple):
    pod: Json  # shares parts with the given Pod and with other results: copy it before writing to it
    patch: list[Json]
    findings: tuple[Finding, ...]
    choice: Choice = NO_GPU


def applied_profile(annotation: str) -> tuple[str, str] | None:
    """The profile's name and digest, from the value of deskfit.io/applied."""
    found = record.read_record(annotation)
    return (found.profile, found.digest) if found else None


class Injector:
    def __init__(self, hardware: Hardware, fleet: Fleet) -> None:
        self._hardware, self._fleet = hardware, fleet
        self._planner = Planner(hardware, fleet)

    def choices(self, profile: DesktopProfile, pod: Json | None = None) -> tuple[Choice, ...]:
        """Lists the GPUs that a Pod may get, by tier and then the smallest device first. Never empty.

        A Pod that asks for its own GPU, or was injected already, has just one. Raises InvalidObject.
        """
        offered = self._planner.current().offer(profile).choices
        if pod is None:
            return offered
        incoming = read_pod(pod, profile, identity(pod)[0], self._hardware, self._fleet)
        settled = settled_choice(incoming, profile, offered, self._hardware)
        return (settled,) if settled else offered

    def default_choice(self, profile: DesktopProfile) -> Choice:
        """The first tier's most plentiful resource: for when no seat is free, or free room is not known."""
        return self._planner.current().offer(profile).default

    def machine_choices(self, profile: DesktopProfile) -> list[Choice]:
        """Lists the fleet's vGPUs and passed-through cards that meet a profile. Only a VM can ask for them."""
        return [
            Choice(tier, name)
            for tier, gpu in enumerate(profile.spec.tiers)
            for name in sorted(filter(vm_device, self._fleet.nodes.offering))
            if gpu and not gpu.uses_dra and gpu.resource_name in (None, name)
            if not (resource_objection(gpu, name) or vm_objection(self._hardware, gpu, name))
        ]

    def describe(self, profile: DesktopProfile, choice: Choice) -> str:
        """Describes a choice, such as "time slices of T4 (nvidia.com/gpu.shared)"."""
        gpu = profile.spec.tiers[choice.tier]
        return f"{gpu.summary} ({choice.resource or 'by a claim'})" if gpu else "no GPU"

    def inject(self, pod: Json, profile: DesktopProfile, namespace: str, choice: Choice | None = None) -> Injection:
        """Applies a profile to a Pod. Raises InvalidObject.

        A Pod that has only one choice gets it, whatever `choice` says. A refused Pod comes back unchanged.
        """
        return self._inject(pod, profile, namespace, choice, None)

    def inject_template(self, template: Json, owner: Owner, profile: DesktopProfile, namespace: str) -> Injection:
        """Applies a profile's default choice to a pod template. `inject` adds nothing to the Pods made from it."""
        return self._inject(template, profile, namespace, None, owner)

    def withdraw(self, pod: Json) -> Json:
        """Returns an injected Pod without its choice of GPU. Its own request stays. Raises InvalidObject."""
        return withdraw(pod, self._hardware).pod

    def restore(self, pod: Json, old_pod: Json) -> list[Json]:
        """Returns the patch that puts back what was injected, for an update whose manifest lacks just that."""
        return record.restore(pod, old_pod)

    def check(self, profile: DesktopProfile) -> list[Finding]:
        """Finds where a profile contradicts the catalogue or the fleet. Paths are relative to the profile."""
        return list(self._planner.current().offer(profile).findings.for_profile)

    def exclusions(self, profile: DesktopProfile, choice: Choice | str = "") -> list[tuple[str, Bits]]:
        """Disjoint sets of the nodes that a choice's GPU section rules out, each with a phrase that follows a count.

        A bare resource name stands for the first choice that asks for it; with none, the default choice is taken.
        """
        if isinstance(choice, str):
            named = (each for each in self.choices(profile) if each.resource == choice)
            choice = next(named, Choice(0, choice)) if choice else self.default_choice(profile)
        return self._planner.current().exclusions(profile, choice)

    def wrong_pools(self, profile: DesktopProfile, choice: Choice) -> list[WrongPool]:
        """Lists the pools that a choice excludes, since their nodes turn out not to meet it."""
        return self._planner.current().wrong_pools(profile, choice)

    def _inject(
        self, pod: Json, profile: DesktopProfile, namespace: str, choice: Choice | None, template_of: Owner | None
    ) -> Injection:
        plans, hardware = self._planner.current(), self._hardware
        incoming = read_pod(pod, profile, namespace, hardware, self._fleet)
        offer = plans.offer(profile)
        findings = offer.findings.for_pods
        if allowed := profile.spec.namespace_selector:
            findings += self._namespace_findings(profile, allowed.selector, namespace)
        settled = settled_choice(incoming, profile, offer.choices, hardware)
        choice = settled or choice or offer.default
        applied = Application(incoming, profile, choice, hardware)
        try:
            applied.run(plans.plan(profile, choice, incoming.spreads), template_of)
        except ProfileConflict as conflict:
            refusal = Finding(RuleId.PROFILE_CONFLICT, Severity.ERROR, conflict.path, str(conflict))
            return Injection(pod, [], (*findings, refusal), choice)
        if choice.tier and not settled:
            got = self.describe(profile, choice)
            message = f"profile {profile.name} has no free seat on its first choice of GPU, and falls back to {got}"
            findings += (Finding(RuleId.GPU_FALLBACK, Severity.WARNING, PROFILE_PATH, message),)
        patch = incoming.withdrawn + applied.draft.patch
        return Injection(applied.draft.pod if patch else pod, patch, (*findings, *applied.findings), choice)

    def _namespace_findings(self, profile: DesktopProfile, allowed: Selector, namespace: str) -> tuple[Finding, ...]:
        labels = self._fleet.namespace_labels(namespace)
        if matches(allowed, labels):
            return ()
        wanted = ", ".join(str(rule) for rule in allowed if rule.key != NAMESPACE_NAME)
        message = f"namespace {namespace} may not use profile {profile.name}"
        if matches(tuple(rule for rule in allowed if rule.key == NAMESPACE_NAME), labels):
            if namespace not in self._fleet.namespaces:
                message = (
                    f"profile {profile.name} needs the namespace labels {wanted}; those of {namespace} are unknown"
                )
                return (Finding(RuleId.UNCHECKED, Severity.WARNING, PROFILE_PATH, message),)
            message += f", which needs the labels {wanted}"
        return (Finding(RuleId.PROFILE_NOT_ALLOWED, Severity.ERROR, PROFILE_PATH, message),)
