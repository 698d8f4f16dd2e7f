"""`deskfit audit`: faults in what already runs."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated

import typer

from deskfit import AuditFinding, Severity
from deskfit.cli.options import (
    ClusterOption,
    ContextOption,
    Format,
    FormatOption,
    KubeconfigOption,
    LiveOption,
    ProfilesOption,
    SettingsOption,
    ViewOptions,
    namespace_option,
    open_cluster,
)
from deskfit.cli.report import finding_lines, unchecked_line
from deskfit.cli.terminal import FAILED, PASSED, counted, painter, print_json, warn
from deskfit.model.wording import listed, printable

_MOST_OF_A_RULE = 20


def audit(
    profiles: ProfilesOption = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: Annotated[str | None, namespace_option("Audit this namespace alone, not all of them.")] = None,
    settings: SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
) -> None:
    """Find faults in what already runs.

    The exit status is 0 if it passes, 1 if errors were found, and 2 if the cluster or the call could not be read.
    """
    options = ViewOptions.of(locals())
    opened = open_cluster(options)
    report = opened.audit(namespace=namespace, strict=strict)
    warn(report.warnings)
    if output_format is Format.JSON:
        audited = {"pods": report.pods, "workloads": report.workloads}
        findings = [fault.to_json() for fault in report]
        print_json({"findings": findings, "audited": audited, "unchecked": report.unchecked, "passed": report.passed})
    else:
        paint = painter(sys.stdout)
        sys.stdout.writelines(f"{line}\n" for line in _lines(report))
        if report.unchecked:
            print(paint(unchecked_line(report.unchecked), "dim"))
        severities = Counter(fault.finding.severity for fault in report)
        tally = [counted(report.pods, "pod"), counted(report.workloads, "workload")]
        tally += [counted(severities[level], level.value) for level in (Severity.ERROR, Severity.WARNING)]
        outcome, colour = ("Passed", "green") if report.passed else ("Failed", "red")
        print(paint(f"{outcome}: {', '.join(tally)}", colour))
    raise typer.Exit(PASSED if report.passed else FAILED)


def _lines(faults: Iterable[AuditFinding]) -> Iterator[str]:
    paint = painter(sys.stdout)
    seen: Counter[str] = Counter()
    by_object: dict[str, list[AuditFinding]] = {}
    for fault in faults:
        seen[fault.finding.rule] += 1
        if seen[fault.finding.rule] <= _MOST_OF_A_RULE:
            by_object.setdefault(f"{fault.kind} {'/'.join(filter(None, (fault.namespace, fault.name)))}", []).append(
                fault
            )
    for title, found in by_object.items():
        yield paint(printable(title), "bold")
        for fault in found:
            yield from finding_lines(replace(fault.finding, details=(*_pods(fault), *fault.finding.details)), paint)
        yield ""
    for rule, number in seen.items():
        if number > _MOST_OF_A_RULE:
            yield f"{number - _MOST_OF_A_RULE:,} more of [{rule}]; --format json lists them all"


def _pods(fault: AuditFinding) -> list[str]:
    if fault.namespace:
        names = [f"{pod.name} on {pod.node or 'no node'}" for pod in fault.pods]
    else:
        names = [f"{pod.namespace}/{pod.name}" for pod in fault.pods]
    return [f"pods: {listed(names, 4)}"] if names else []
