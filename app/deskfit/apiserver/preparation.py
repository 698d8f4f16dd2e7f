"""Turns a workload into the pod that it will really get: controller labels, defaults, injection, classes."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from deskfit.apiserver.launchers import as_expanded, probe_machine, with_node_labels, with_overhead
from deskfit.apiserver.plugins import admitted, namespace_refusals, with_device_tolerations
from deskfit.apiserver.templates import AppliedProfile, ResolvedWorkload, make_pod
from deskfit.context import Context
from deskfit.fleet.bits import Bits, union
from deskfit.model.fields import InvalidObject, Json, Path, descend, get_labels
from deskfit.model.findings import Finding, Fix, RuleId, Severity
from deskfit.model.names import PROFILE_LABEL
from deskfit.model.patches import set_at
from deskfit.model.pods import PodShape, parse_pod
from deskfit.model.wording import listed, nearest
from deskfit.model.workloads import Workload, parse_workload, volume_claim_templates
from deskfit.profiles.choices import NO_GPU, Choice
from deskfit.profiles.claims import expecting_templates
from deskfit.profiles.gpu.naming import vm_device
from deskfit.profiles.schema import DesktopProfile
from deskfit.solver.budget import StepBudget

# No namespace can have this name, so no namespace's policies or pods apply.
NO_NAMESPACE = "-"


class Prepared(NamedTuple):
    resolved: ResolvedWorkload
    before: Json
    injected: Json
    profile: AppliedProfile | None
    findings: list[Finding]
    refused: bool  # the mutating webhook would refuse every pod


def prepare(context: Context, workload: Workload, revision: str | None = None) -> Prepared:
    at, is_machine = workload.template_path, workload.adapter.is_virtual_machine
    workload = as_expanded(context.fleet, workload) if is_machine else workload
    before = make_pod(workload, context.fleet, revision)
    written = parse_pod(before, workload.namespace, at)
    volume_claim_templates(workload)  # a malformed one is reported with or without a cluster
    findings = list(misplaced_label(workload, written.labels)) if at else []
    name = written.labels.get(PROFILE_LABEL)
    profile = None if name is None else context.profiles.get(name)
    if name is not None and profile is None:
        findings.append(unknown_profile(workload.manifest, label_path(workload), name, context.profiles))
    try:
        pods, said = _inject(context, before, profile, workload.namespace) if profile else ({NO_GPU: before}, ())
        shapes = {
            choice: scheduler_sees(context, pod, workload.namespace, written if pod is before else None)
            for choice, pod in pods.items()
        }
    except InvalidObject as error:
        raise InvalidObject(at + error.path, error.cause) from None
    default = next(iter(pods))
    said = (*said, *namespace_refusals(shapes[default], context.fleet, context.settings))
    if is_machine and any(workload.adapter.unmodelled(workload.manifest)):  # its instance type may have the GPU
        said = tuple(one for one in said if (one.rule, one.severity) != (RuleId.PROFILE_CONFLICT, Severity.WARNING))
    findings += [replace(finding, path=at + finding.path) for finding in said]
    choices = tuple(shapes.items()) if len(shapes) == 1 else _in_order(context, profile, shapes)
    resolved = ResolvedWorkload(workload, written, shapes[default], shapes[default].spec, choices)
    applied = _applied(context, profile, list(pods)) if profile else None
    refused = _refuses(said) or (name is not None and profile is None)
    return Prepared(resolved, before, pods[default], applied, findings, refused)


def _inject(
    context: Context, pod: Json, profile: DesktopProfile, namespace: str
) -> tuple[dict[Choice, Json], tuple[Finding, ...]]:
    """The Pod under each choice that it can get, and the findings of the first: the one for when no seat is free."""
    injector = context.injector
    first = injector.inject(pod, profile, namespace)
    default = first.choice
    if _refuses(first.findings):
        return {default: pod}, first.findings
    if len(injector.choices(profile)) == 1:
        return {default: first.pod}, first.findings
    choices = injector.choices(profile, pod)  # just one, if the Pod has settled it
    others = {choice: injector.inject(pod, profile, namespace, choice) for choice in choices if choice != default}
    return {default: first.pod} | {
        c: one.pod for c, one in others.items() if not _refuses(one.findings)
    }, first.findings


def _refuses(findings: tuple[Finding, ...]) -> bool:
    return any(finding.severity is Severity.ERROR for finding in findings)


def scheduler_sees(context: Context, pod: Json, namespace: str, parsed: PodShape | None = None) -> PodShape:
    """An injected Pod once admission is over. `parsed` is the Pod as it is, if that has been read already."""
    final = admitted(pod, namespace, context.fleet, context.settings)
    shape = parsed if parsed and final is pod else parse_pod(final, namespace)
    shape = expecting_templates(shape, context.profiles, context.hardware.catalogue)
    return with_device_tolerations(shape) if context.settings.extended_resource_toleration == "present" else shape


def _in_order(
    context: Context, profile: DesktopProfile | None, shapes: dict[Choice, PodShape]
) -> tuple[tuple[Choice, PodShape], ...]:
    assert profile
    return tuple((choice, shapes[choice]) for choice in context.injector.choices(profile) if choice in shapes)


def _applied(context: Context, profile: DesktopProfile, choices: list[Choice]) -> AppliedProfile:
    return AppliedProfile(
        profile.name,
        len(profile.spec.tiers) > 1,
        profile.spec.ha.group_by_label,
        partial(_exclusions, context, profile, choices),
        partial(_relatives, context, profile),
    )


def _exclusions(context: Context, profile: DesktopProfile, choices: list[Choice]) -> list[tuple[str, Bits]]:
    """The nodes that every choice rules out, in the words of the first."""
    first, *others = (context.injector.exclusions(profile, choice) for choice in choices)
    for other in others:
        ruled_out = union(bits for _, bits in other)
        first = [(predicate, bits & ruled_out) for predicate, bits in first if bits & ruled_out]
    return first


def _relatives(context: Context, profile: DesktopProfile) -> list[tuple[str, str]]:
    """The profiles that differ from this one in a single field of `ha`."""
    found = []
    own = profile.spec.model_dump(by_alias=True)
    own_ha = own.pop("ha") or {}
    for other in context.profiles.values():
        if other.spec.gpu == profile.spec.gpu and other is not profile:
            theirs = other.spec.model_dump(by_alias=True)
            their_ha = theirs.pop("ha") or {}
            fields = [key for key in own_ha if own_ha[key] != their_ha.get(key)]
            if theirs == own and len(fields) == 1:
                found.append((their_ha.get("level") == "none", other.name, f"ha.{fields[0]}"))
    return [(name, field) for _, name, field in sorted(found)]


def label_path(workload: Workload) -> Path:
    return (*workload.adapter.labels_path, PROFILE_LABEL)


def misplaced_label(workload: Workload, pod_labels: Collection[str]) -> Iterator[Finding]:
    if PROFILE_LABEL in pod_labels:
        return
    template = workload.adapter.template_path
    for owner in dict.fromkeys(((), template[:-2], template)):  # a CronJob has a Job in between
        at = (*owner, "metadata")
        if (name := get_labels(descend(workload.manifest, *at), "labels", at).get(PROFILE_LABEL)) is not None:
            where = f"the {workload.kind} itself" if owner == template else "the pod template"
            fix = Fix(f"add the label to {where}", [set_at(workload.manifest, label_path(workload), name)])
            message = f"{PROFILE_LABEL} is not on {where}, so the pods would get nothing from profile {name}"
            yield Finding(
                RuleId.PROFILE_LABEL_MISPLACED, Severity.ERROR, (*at, "labels", PROFILE_LABEL), message, fixes=(fix,)
            )
            return


def unknown_profile(manifest: Json, path: Path, name: str, known: Collection[str]) -> Finding:
    better = nearest(name, known)
    fixes = (Fix(f"use profile {better}", [set_at(manifest, path, better)]),) if better else ()
    details = (f"the known profiles are {listed(known, 10)}" if known else "no profile is known",)
    return Finding(RuleId.UNKNOWN_PROFILE, Severity.ERROR, path, f"there is no profile {name!r}", details, fixes)


def probe_desktop(context: Context, profile: DesktopProfile, namespace: str | None) -> tuple[Context, Workload]:
    """Returns a bare Pod that carries just a profile's label, and the context to judge it in.

    With no namespace it stands in an empty one that may use the profile.
    """
    if namespace is None:
        profile = replace(profile, spec=profile.spec.model_copy(update={"namespace_selector": None}))
    manifest = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "deskfit-probe", "labels": {PROFILE_LABEL: profile.name}},
        "spec": {"containers": [{"name": "desktop"}]},
    }
    context = replace(context, profiles={profile.name: profile}, budget=StepBudget())
    return context, parse_workload(manifest, namespace or NO_NAMESPACE)


def with_machines(context: Context, resolved: ResolvedWorkload) -> list[tuple[Choice, PodShape]]:
    """Returns a probe desktop's choices, and a launcher for each vGPU or passed-through card that would do."""
    (profile,), nodes, found = context.profiles.values(), context.fleet.nodes, []
    for choice in context.injector.machine_choices(profile):
        machine = probe_machine(profile, choice, resolved.workload.namespace)
        launcher = with_node_labels(context.fleet, machine, prepare(context, machine).resolved.pod)
        found.append((choice, with_overhead(machine, launcher)))
    tiers = {choice.tier for choice, _ in found}
    for choice, pod in resolved.choices:
        is_for_containers = not vm_device(choice.resource) and (
            not choice.resource or choice.resource in nodes.offering
        )
        found += [(choice, pod)] if choice.tier not in tiers or is_for_containers else []
    return sorted(found, key=lambda pair: (pair[0].tier, bool(vm_device(pair[0].resource))))


def as_separate_desktop(pod: PodShape, profile: DesktopProfile) -> PodShape:
    """Lets a probe desktop stand for many bare Pods, each of which is an HA group of its own."""
    if profile.spec.ha.group_by == "profile":
        return pod
    # A spread that counts nothing still needs its label on the node.
    spreads = tuple(rule._replace(selector=None) for rule in pod.spreads)
    return replace(pod, anti_affinity=(), preferred_anti_affinity=(), spreads=spreads)
