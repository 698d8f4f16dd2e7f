"""Merges one choice of a profile into one Pod. What is the same for every Pod comes from the InjectionPlan."""

import re
from collections.abc import Sequence

from deskfit.model.fields import Json, Path, get_labels, get_str
from deskfit.model.findings import Finding, RuleId, Severity
from deskfit.model.names import APPLIED_ANNOTATION, CONTAINER_ANNOTATION, DO_NOT_DISRUPT, GROUP_LABEL
from deskfit.model.pod_info import Owner
from deskfit.model.wording import listed
from deskfit.profiles import containers
from deskfit.profiles.checks import PROFILE_PATH
from deskfit.profiles.choices import Choice
from deskfit.profiles.claims import add_claim, claim_template
from deskfit.profiles.containers import Container, ProfileConflict
from deskfit.profiles.gpu.platforms import GKE_ACCELERATOR
from deskfit.profiles.gpu.spec import Gpu
from deskfit.profiles.ha import keep_apart
from deskfit.profiles.hardware import Hardware, vm_objection
from deskfit.profiles.incoming import IncomingPod
from deskfit.profiles.merging import Merger
from deskfit.profiles.networks import NETWORKS_ANNOTATION, merge_networks
from deskfit.profiles.plans import InjectionPlan
from deskfit.profiles.pod_edit import PodEdit
from deskfit.profiles.record import Record, write_record
from deskfit.profiles.schema import DesktopProfile

_GPU_RUNTIME = re.compile("nvidia|gpu|rocm|amd|cdi")
_SANDBOX = re.compile("kata|gvisor|runsc")
_SPEC = ("spec",)
_LABELS = ("metadata", "labels")
_ANNOTATIONS = ("metadata", "annotations")


class Application:
    """Applies a profile to one Pod. After `run`, `draft` holds the changes and `findings` what to report."""

    __slots__ = ("_choice", "_hardware", "_pod", "_profile", "draft", "findings")

    def __init__(self, pod: IncomingPod, profile: DesktopProfile, choice: Choice, hardware: Hardware) -> None:
        self._pod, self._profile, self._choice, self._hardware = pod, profile, choice, hardware
        self.draft = PodEdit(pod.pod)
        self.findings: list[Finding] = []

    def run(self, plan: InjectionPlan, template_of: Owner | None = None) -> None:
        """Merges the plan into the draft, and records that in an annotation. Raises ProfileConflict, InvalidObject."""
        pod, profile, earlier = self._pod, self._profile, self._pod.earlier
        desktop = self._check_launcher() if pod.is_launcher else self._equip()
        selected = bool(plan.accelerators) and self._select_accelerator(plan.accelerators)
        merger = Merger(self.draft, pod.spec)
        narrowed = merger.narrow(plan, profile.name, seen_before=earlier is not None)
        if earlier and not narrowed:
            merger.extend("preferredNodes", plan.written_preferences)
        else:
            merger.extend("preferredNodes", plan.preferred_nodes)
        merger.extend("tolerations", plan.tolerations)
        if profile.spec.near:
            merger.extend("requiredNear", plan.required_near)
            merger.extend("preferredNear", plan.preferred_near)
        if profile.spec.ha.key or profile.spec.ha.preferred_key:
            self._separate(merger, template_of, plan.min_domains)
        merger.finish(first_pass=not earlier)
        runtime = self._add_runtime_class() or bool(earlier and earlier.runtime)
        self._add_settings()
        if self.draft.patch or not earlier:
            own = dict(earlier.own) | merger.own if earlier and not narrowed else merger.own
            asked = earlier.asked if earlier else bool(pod.gpu_requests or pod.gpu_claim)
            selected = selected or bool(earlier and earlier.selected)
            (tier, resource), fixed = self._choice, bool(template_of or (earlier and earlier.fixed))
            record = Record(
                profile.name,
                profile.digest,
                desktop,
                resource,
                tuple(own.items()),
                tier,
                asked,
                selected,
                runtime,
                fixed,
            )
            self.draft.set(_ANNOTATIONS, APPLIED_ANNOTATION, write_record(record))

    def _say(self, rule: RuleId, path: Path, message: str, *hints: str, severity: Severity = Severity.WARNING) -> None:
        self.findings.append(Finding(rule, severity, path, message, hints=hints))

    def _check_launcher(self) -> str:
        """Checks a VM's launcher Pod against the profile. It adds no device, as that would not reach the guest."""
        pod, profile = self._pod, self._profile
        gpu = profile.spec.tiers[self._choice.tier]
        if gpu and pod.gpu_requests:
            self._check_requests(gpu, pod.gpu_requests[0].container)
        elif gpu and not pod.gpu_claim:
            message = f"profile {profile.name} places this VM on a GPU node, but the VM names no GPU and gets none"
            self._say(
                RuleId.PROFILE_CONFLICT, PROFILE_PATH, message, "add the device under the VM's domain.devices.gpus"
            )
        return ""

    def _check_requests(self, gpu: Gpu, desktop: Container) -> None:
        containers.check_requests(self._pod.gpu_requests, desktop, self._profile, gpu)
        container, resource, _ = self._pod.gpu_requests[0]
        if reason := vm_objection(self._hardware, gpu, resource):
            message = f"{resource} does not meet profile {self._profile.name}: nodes that offer it {reason}"
            raise ProfileConflict(container.place(resource), message)

    def _equip(self) -> str:
        """Gives the desktop's container what it lacks, and returns its name."""
        pod, profile = self._pod, self._profile
        asking = [each.container for each in pod.gpu_requests if each.container.stays]
        earlier = pod.earlier.container if pod.earlier else ""
        desktop, *others = containers.desktop_container(pod.containers, pod.annotations, asking, earlier)
        gpu = profile.spec.tiers[self._choice.tier]
        if gpu and pod.gpu_requests:
            self._check_requests(gpu, desktop)
        if pod.defaults:
            self._clear_defaults()
        amounts = self._gpu_for(gpu, desktop) if gpu and not asking and not pod.gpu_claim else {}
        containers.add_defaults(amounts, pod.spec, pod.containers, desktop, profile.spec.resources)
        if amounts:
            self.draft.merge(desktop.at, "resources", amounts)
        if others and self.draft.patch:
            given = "the GPU" if gpu and not pod.gpu_claim else "its resources"
            rivals = listed([each.name for each in others[:8]], 3)
            message = (
                f"profile {profile.name} gives {given} to container {desktop.name}, not to {rivals}; that is a guess"
            )
            hint = f"name the desktop's container in the annotation {CONTAINER_ANNOTATION}"
            self._say(RuleId.CONTAINER_GUESSED, desktop.at, message, hint)
        if profile.spec.networks:
            self._attach()
        return desktop.name

    def _clear_defaults(self) -> None:
        """Zeroes the GPUs that a LimitRange filled in. A default that was merely removed would be filled in again."""
        spec = self._profile.spec
        for container, resource, amount in self._pod.defaults if spec.gpu else ():
            if amount and resource not in spec.network_resources:
                containers.set_device(self.draft, container, resource, 0)

    def _gpu_for(self, gpu: Gpu, desktop: Container) -> Json:
        """Returns the GPU requests and limits for the desktop. With DRA, it adds a claim and returns none."""
        resource = self._choice.resource
        if gpu.uses_dra:
            _, group, index = desktop.at
            if group != "containers":
                raise ProfileConflict(desktop.at, f"profile {self._profile.name} gives no claim to an init container")
            catalogue, unshared = self._hardware.catalogue, self._pod.sees_shareable_devices
            add_claim(self.draft, int(index), claim_template(gpu, catalogue, self._pod.namespace, unshared=unshared))
            return {}
        if desktop.mentions(resource) and not self._pod.is_default(desktop, resource):
            raise containers.own_amount_conflict(desktop, resource, gpu.count, self._profile)
        return containers.device_amounts(resource, gpu.count)

    def _select_accelerator(self, allowed: Sequence[str]) -> bool:
        """Adds GKE's accelerator node selector, or checks the Pod's own. Returns whether it was added."""
        at = (*_SPEC, "nodeSelector")
        own = get_labels(self._pod.spec, "nodeSelector", _SPEC).get(GKE_ACCELERATOR)
        if own is None:
            self.draft.set(at, GKE_ACCELERATOR, allowed[0])
        elif own not in allowed:
            message = f"the pod selects {own[:63]!r}, but profile {self._profile.name} allows {listed(allowed)}"
            raise ProfileConflict((*at, GKE_ACCELERATOR), message)
        return own is None

    def _attach(self) -> None:
        pod, spec = self._pod, self._profile.spec
        own = pod.annotations.get(NETWORKS_ANNOTATION, "")
        if (merged := merge_networks(own, spec.networks, pod.namespace)) != own:
            self.draft.set(_ANNOTATIONS, NETWORKS_ANNOTATION, merged)
        # The first container is where network-resources-injector looks, so that it does not add its own.
        first = pod.containers[0]
        for name, count in spec.network_resources.items():
            missing = count - sum(each.amount(name) for each in pod.containers if each.stays and each.mentions(name))
            if missing <= 0:
                continue
            if first.mentions(name) and not pod.is_default(first, name):
                raise containers.own_amount_conflict(first, name, count, self._profile)
            containers.set_device(
                self.draft, first, name, missing + (first.amount(name) if first.mentions(name) else 0)
            )

    def _separate(self, merger: Merger, template_of: Owner | None, min_domains: int) -> None:
        pod, profile = self._pod, self._profile
        rules = keep_apart(pod, profile, template_of)
        for key, value in rules.labels.items():
            if not pod.labels.get(key):
                self.draft.set(_LABELS, key, value)
        merger.extend("requiredApart", rules.required)
        merger.extend("preferredApart", rules.preferred)
        if rules.spread:
            spreads, own = rules.spread, merger.entries("spread")
            # The Pod's own node rules may leave it fewer zones, and a template outlasts today's pools.
            is_free = not (template_of or pod.spec.get("nodeSelector") or merger.entries("requiredNodes"))
            if min_domains > 1 and is_free and spreads[0]["whenUnsatisfiable"] == "DoNotSchedule":
                spreads = [spreads[0] | {"minDomains": min_domains}, *spreads[1:]]
            merger.extend("spread", self._beside_own_spreads(spreads, own))
        if rules.alone:
            self._say_alone()

    def _beside_own_spreads(self, wanted: list[Json], own: list[Json]) -> list[Json]:
        """Drops the spreads that clash with the Pod's: the API server allows one per key and whenUnsatisfiable."""
        for index, rule in enumerate(own):
            slot = rule.get("topologyKey"), rule.get("whenUnsatisfiable")
            rival = next((each for each in wanted if (each["topologyKey"], each["whenUnsatisfiable"]) == slot), rule)
            if rival != rule:
                wanted = [each for each in wanted if each is not rival]
                if slot[1] == "DoNotSchedule" and rival | {"minDomains": 0} != rule | {"minDomains": 0}:
                    name = self._profile.name
                    message = f"the pod's own spread over {slot[0]} takes the place of that of profile {name}"
                    self._say(RuleId.PROFILE_CONFLICT, ("spec", "topologySpreadConstraints", index), message)
        return wanted

    def _say_alone(self) -> None:
        ha, what = self._profile.spec.ha, "VM" if self._pod.is_launcher else "Pod"
        message = f"this {what} is alone in its group, so the HA of profile {self._profile.name} has no effect"
        hint = f"give the {what}s that should stay apart the same {ha.group_by_label or GROUP_LABEL} label"
        # Only a note if HA is just preferred, or for a VM, which is never one of several replicas.
        promised = ha.key and ha.mode != "preferred" and not self._pod.is_launcher
        self._say(
            RuleId.HA_WITHOUT_GROUP, _LABELS, message, hint, severity=Severity.WARNING if promised else Severity.NOTE
        )

    def _add_runtime_class(self) -> bool:
        """Gives the Pod the profile's RuntimeClass, and returns whether it did. KubeVirt sets a launcher's own."""
        wanted, name = self._profile.spec, self._profile.spec.runtime_class_name
        if not name or self._pod.is_launcher or get_str(self._pod.spec, "runtimeClassName", _SPEC):
            return False
        # A node with no GPU lacks that handler. A sandbox is kept all the same: to wait is safer than to do without.
        has_lost_its_gpu = wanted.gpu and not wanted.tiers[self._choice.tier]
        if has_lost_its_gpu and _GPU_RUNTIME.search(name) and not _SANDBOX.search(name):
            return False
        self.draft.set(_SPEC, "runtimeClassName", name)
        return True

    def _add_settings(self) -> None:
        draft, spec, wanted = self.draft, self._pod.spec, self._profile.spec
        for key, value in (dict(DO_NOT_DISRUPT if wanted.do_not_disrupt else ()) | wanted.annotations).items():
            if key not in self._pod.annotations:
                draft.set(_ANNOTATIONS, key, value)
        if wanted.priority_class_name and not get_str(spec, "priorityClassName", _SPEC):
            draft.set(_SPEC, "priorityClassName", wanted.priority_class_name)
            # The API server has filled these in for a Pod with no class, and refuses them beside one.
            for key in ("priority", "preemptionPolicy"):
                if key in spec:
                    draft.remove(_SPEC, key)
