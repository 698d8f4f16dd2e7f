"""The words and numbers that the formats of a report share."""

from collections import Counter
from collections.abc import Iterable, Iterator

from deskfit import (
    CheckReport,
    CheckResult,
    Finding,
    Judgement,
    ManifestFinding,
    ObjectResult,
    RenderedWorkloads,
    RenderReport,
    Severity,
    Verdict,
)
from deskfit.cli.terminal import FAILED, PASSED, SEVERITY_COLOURS, UNREADABLE, Paint, counted
from deskfit.model.wording import printable


def exit_status(report: CheckReport | RenderReport | RenderedWorkloads) -> int:
    if report.errors:
        return UNREADABLE
    return PASSED if report.passed else FAILED


def position(located: ObjectResult | ManifestFinding) -> str:
    file, line = located.place
    return f"{file}:{line}" if line else file


def verdict_line(judgement: Judgement) -> str:
    """Sums up a judgement in one line, such as "waits, 2 of 3 placed now"."""
    parts = [judgement.verdict.value]
    if not judgement.replicas:
        parts.append("at 0 replicas")
    elif judgement.verdict is not Verdict.UNKNOWN:
        least, most = judgement.placed
        parts.append(f"{least if least == most else f'{least} to {most}'} of {judgement.replicas} placed now")
    if judgement.rollout:
        parts.append(f"rollout {judgement.rollout.value}")
    return ", ".join(parts)


def outcome(entry: ObjectResult) -> str:
    """An entry's verdict line, with its mode unless that is enforce. Empty for an entry that has no verdict."""
    if not isinstance(entry, CheckResult):
        return ""
    return verdict_line(entry) + ("" if entry.mode == "enforce" else f", {entry.mode} mode")


def level(entry: ObjectResult, finding: ManifestFinding) -> Severity:
    """The severity of a finding as reported to CI systems, which take an error to be what failed the run."""
    if finding.blocks:
        return Severity.ERROR
    fails_by_verdict = not entry.passed and not any(other.blocks for other in entry.findings)
    gravest = min((other.severity for other in entry.findings), key=list(Severity).index)
    if fails_by_verdict and finding.severity is gravest:
        return Severity.ERROR
    return Severity.WARNING if finding.severity is Severity.ERROR else finding.severity


def summary(report: CheckReport) -> str:
    verdicts = Counter(result.verdict for result in report)
    severities = Counter(finding.severity for entry in report.entries for finding in entry.findings)
    tally = ", ".join(f"{verdicts[verdict]} {verdict.value}" for verdict in Verdict if verdicts[verdict])
    parts = [counted(len(report), "workload") + (f" ({tally})" if tally else "")]
    parts += [counted(severities[severity], severity.value) for severity in (Severity.ERROR, Severity.WARNING)]
    if report.errors:
        parts.append(counted(len(report.errors), "input error"))
    return f"{'Passed' if report.passed else 'Failed'}: {', '.join(parts)}"


def explanation(finding: Finding) -> list[str]:
    """The lines that follow a finding's message."""
    fixes = [f"fix: {fix.summary}" for fix in finding.fixes]
    return [*finding.details, *fixes, *(f"hint: {hint}" for hint in finding.hints)]


def finding_lines(finding: Finding, paint: Paint) -> Iterator[str]:
    severity = paint(finding.severity.value, SEVERITY_COLOURS[finding.severity])
    yield f"  {severity}: {printable(finding.message)} {paint(f'[{finding.rule}]', 'dim')}"
    yield from (f"    {printable(line)}" for line in explanation(finding))


def unchecked_line(unchecked: Iterable[str]) -> str:
    return f"Not in the view of the cluster, so unchecked: {', '.join(unchecked)}"
