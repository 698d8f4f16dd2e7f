"""`deskfit explain`: why a pod gets no node, or where it would go."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from deskfit import Attempt, Explanation, Judgement, Severity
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
from deskfit.cli.report import finding_lines, unchecked_line, verdict_line
from deskfit.cli.terminal import (
    PASSED,
    UNREADABLE,
    VERDICT_COLOURS,
    Paint,
    complain,
    counted,
    painter,
    print_json,
    warn,
)
from deskfit.model.wording import printable

_MOST_NAMES = 3
_MOST_RANKED = 10
_PREFERENCES = {
    "TaintToleration": "taints",
    "NodeAffinity": "node affinity",
    "PodTopologySpread": "spread",
    "InterPodAffinity": "other pods",
}


def explain(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="pod/NAME, deployment/NAME and the like; or a file, a folder or -."),
    ],
    profiles: ProfilesOption = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: Annotated[str | None, namespace_option("The namespace of the target.")] = None,
    settings: SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Say why a pod gets no node, or where it would go.

    The exit status is 0 whatever the verdict, and 2 if the target or the cluster could not be read.
    """
    options = ViewOptions.of(locals())
    options.check_stdin([Path(target)])
    report = open_cluster(options).explain(target, keep_going=True)
    warn(report.warnings)
    for error in report.errors:
        complain(str(error))
    if output_format is Format.JSON:
        print_json({"workloads": [one.to_json() for one in report], "unchecked": report.unchecked})
    elif report:
        paint = painter(sys.stdout)
        print(*("\n".join(_lines(one, paint)) for one in report), sep="\n\n")
        if report.unchecked:
            print("\n" + paint(unchecked_line(report.unchecked), "dim"))
    raise typer.Exit(UNREADABLE if report.errors else PASSED)


def _lines(found: Explanation, paint: Paint) -> Iterator[str]:
    judgement = found.judgement
    if found.node:
        yield printable(f"Pod {judgement.namespace}/{judgement.name} already has a node: {found.node}")
        yield from (line for finding in judgement.findings for line in finding_lines(finding, paint))
        return
    yield _heading(judgement, paint)
    if found.scheduler:
        yield printable(f"  The scheduler says: {found.scheduler}")
    yield from _choices(found, paint)
    if found.attempt:
        yield from _attempt(found, found.attempt, paint)
    # An owned Pod cannot be edited, so its workload's findings are the ones to act on.
    if found.owner and any(finding.severity is not Severity.NOTE for finding in found.owner.findings):
        if own := found.own_findings:
            yield from ("", paint("Findings", "bold"))
            yield from (line for finding in own for line in finding_lines(finding, paint))
        judgement = found.owner
        yield from ("", f"Its {_heading(judgement, paint)}")
    elif judgement.findings:
        yield from ("", paint("Findings", "bold"))
    for finding in judgement.findings:
        yield from finding_lines(finding, paint)


def _heading(judgement: Judgement, paint: Paint) -> str:
    title = printable(f"{judgement.kind} {judgement.namespace}/{judgement.name}")
    outcome = judgement.verdict.value if judgement.kind == "Pod" else verdict_line(judgement)
    return f"{paint(title, 'bold')}: {paint(outcome, VERDICT_COLOURS.get(judgement.verdict, 'yellow'))}"


def _choices(found: Explanation, paint: Paint) -> Iterator[str]:
    if found.choices:
        yield from ("", paint("Its choices of GPU, in order", "bold"))
    for choice in found.choices:
        nodes = f"{counted(choice.nodes, 'node')} could take it" if choice.nodes else "no node can take it"
        yield printable(f"  {choice.description}: {nodes}{'; it gets this one' if choice.taken else ''}")


def _attempt(found: Explanation, attempt: Attempt, paint: Paint) -> Iterator[str]:
    yield from (f"  held back: {printable(reason)}" for reason in found.held)
    passing = f"{len(attempt.ranking):,} of {counted(attempt.nodes, 'node')} can take it"
    disagree = found.scheduler is not None and attempt.ranking and not found.held
    if disagree:
        passing += " by the rules that deskfit knows, but the scheduler has refused it"
    yield from ("", paint(printable(f"{_who(found)}: {passing}"), "bold"))
    if disagree:
        yield "  either room has only just come free, or the scheduler's reason is one that deskfit does not model"
    width = max((len(f"{len(reason.nodes):,}") for reason in attempt.reasons), default=0)
    for reason in attempt.reasons:
        names = paint(printable(f"({_few(reason.nodes)})"), "dim")
        yield f"  {len(reason.nodes):>{width},} {printable(reason.reason)} {names}"
        yield from (f"{' ' * (width + 5)}{_detail(*detail)}" for detail in reason.details)
    if attempt.misses:
        yield from ("", paint("Nearest misses", "bold"))
    width = max((len(printable(miss.node)) for miss in attempt.misses), default=0)
    for miss in attempt.misses:
        for index, detail in enumerate(miss.details):
            yield f"  {'' if index else printable(miss.node):<{width}}  {_detail(*detail)}"
    if attempt.ranking:
        yield from _ranking(attempt, paint)


def _who(found: Explanation) -> str:
    if found.judgement.kind == "Pod":
        return "This pod"
    if found.pod:
        return f"Pending pod {found.pod}"
    if found.replica and not found.judgement.replicas:
        return "Its first replica, when it wakes"
    return f"Replica {found.replica} of {found.judgement.replicas}" if found.replica else "Each node's own pod"


def _detail(message: str, pods: tuple[str, ...]) -> str:
    return printable(f"{message}; in the way: {_few(pods)}" if pods else message)


def _few(names: tuple[str, ...]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + ", ..." * (len(names) > _MOST_NAMES)


def _ranking(attempt: Attempt, paint: Paint) -> Iterator[str]:
    ranking = attempt.ranking
    shown = ranking[:_MOST_RANKED]
    if ranking[0].score == ranking[-1].score:
        yield from ("", paint("Nodes that can take it, with no preference between them", "bold"))
        yield f"  {printable(', '.join(candidate.node for candidate in shown))}"
    else:
        yield from ("", paint("Nodes that can take it, by its preferences", "bold"))
        width = max(len(printable(candidate.node)) for candidate in shown)
        for node, score, scores in shown:
            parts = ", ".join(f"{_PREFERENCES[plugin]} {part}" for plugin, part in scores.items())
            yield f"  {printable(node):<{width}}  {score:>3}  {paint(parts, 'dim')}"
    if len(ranking) > len(shown):
        yield f"  and {len(ranking) - len(shown):,} more"
