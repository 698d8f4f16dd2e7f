"""Questions about the cluster as it runs: its seats, its faults, what it offers, and plans."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from deskfit.api.arguments import Policy
from deskfit.api.inputs import Inputs
from deskfit.api.results import AuditReport, CapacityReport, Inventory
from deskfit.api.view import View
from deskfit.model import kinds
from deskfit.model.fields import descend
from deskfit.plan.node_selection import BadQuestion
from deskfit.plan.planning import BadManifest, Question, describe_pending, make_plan
from deskfit.plan.results import Plan
from deskfit.reports.audit import find_faults
from deskfit.reports.capacity import NodeSurvey, count_seats, fleet_map, map_of_all_profiles
from deskfit.reports.drafts import drafts, hand_written
from deskfit.reports.drift import knows_profiles
from deskfit.reports.seat_kinds import seat_kinds

_Item = TypeVar("_Item")


def capacity(view: View, names: Sequence[str], namespace: str | None, *, with_map: bool) -> CapacityReport:
    view.require_cluster()
    context = view.engine.context()
    for name in names:
        view.require_profile(name)
    if namespace and "Namespace" in context.fleet.listed and namespace not in context.fleet.namespaces:
        raise view.error(f"has no namespace {namespace}")
    survey = NodeSurvey(context, view.lookup)
    chosen = sorted(set(names or context.profiles))
    found = [count_seats(context, survey, name, namespace) for name in _with_progress(view, "Counting seats", chosen)]
    return CapacityReport(
        results=tuple(found),
        warnings=view.stale_warnings(),
        unchecked=tuple(context.unchecked()),
        map=fleet_map(context, survey, found) if with_map else None,
        pending=tuple(describe_pending(context, view.lookup)) if with_map else (),
    )


def audit(view: View, namespace: str | None, policy: Policy) -> AuditReport:
    engine, fleet = view.engine, view.engine.fleet
    if "Pod" not in fleet.listed:
        raise view.error("shows no pods, so there is nothing to audit")
    running = view.running_workloads(namespace)
    # A mistyped namespace would pass.
    if namespace and not running.workloads and namespace not in {*fleet.namespaces, *fleet.pods.slot_of}:
        raise view.error(f"has no namespace {namespace}")
    machines = view.running_workloads(namespace, ("VirtualMachine", "VirtualMachineInstance"))
    failed = view.require_cluster().failed_desktops()
    faults = find_faults(
        engine.context(),
        _with_progress(view, "Auditing", running.workloads),
        namespace,
        failed=failed,
        machines=machines.workloads,
    )
    unchecked = [f"{kind}s" for kind in running.unlisted]
    if not knows_profiles(engine.context()):
        unchecked.append("profiles")
    if kinds.DISRUPTION_BUDGET.name not in fleet.listed:
        unchecked.append("disruption budgets")
    return AuditReport(
        results=tuple(faults),
        warnings=(*view.stale_warnings(), *running.warnings, *machines.warnings),
        unchecked=(*unchecked, *engine.unchecked()),
        pods=sum(len(held) for name, held in fleet.pods.slot_of.items() if namespace in (None, name)),
        workloads=len(running.workloads),
        passed=not any(policy.blocks(fault.finding) for fault in faults),
    )


def _with_progress(view: View, description: str, items: Sequence[_Item]) -> Iterator[_Item]:
    with view.progress(description) as advance:
        for done, item in enumerate(items):
            advance(done, len(items))
            yield item


def inventory(view: View) -> Inventory:
    context, running = view.engine.context(), view.running_workloads()
    found = drafts(context, seat_kinds(context))
    return Inventory(
        results=tuple(found),
        warnings=(*view.stale_warnings(), *running.warnings),
        unchecked=() if "Pod" in context.fleet.listed else ("running pods",),
        nodes=context.fleet.nodes.present.bit_count(),
        hand_written=tuple(hand_written(context, found, running.workloads, view.lookup)),
    )


def plan(inputs: Inputs, question: Question, *, with_maps: bool) -> Plan:
    """Answers a planning question, with the inputs as its manifests."""
    view, fleet = inputs.view, inputs.engine.fleet
    view.require_cluster()
    asks_more = question.want or question.lose or question.drain or question.add
    inputs.require_a_workload(bool(inputs.workloads() or asks_more))
    inputs.gathered_errors(keep_going=False)
    manifests = [document.obj for document in inputs.documents]
    declared = {descend(obj, "metadata").get("name") for obj in manifests if obj["kind"] == "Namespace"}
    name = question.namespace
    if name and question.want and "Namespace" in fleet.listed and name not in {*fleet.namespaces, *declared}:
        raise view.error(f"has no namespace {name}")
    question, draw = replace(question, manifests=manifests), partial(map_of_all_profiles, namespace=name)
    try:
        with view.progress("Planning") as advance:
            found = make_plan(inputs.engine.context(), question, view.lookup, advance, draw if with_maps else None)
    except BadQuestion as error:
        raise view.error(str(error)) from None
    except BadManifest as error:
        raise inputs.documents[error.index].error(error.error) from None
    return replace(found, warnings=view.stale_warnings())
