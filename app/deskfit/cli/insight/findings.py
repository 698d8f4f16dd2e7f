"""A finding as lines of text, where there is no file to point into."""

from collections.abc import Callable, Iterator

from deskfit.cli.formats.text import SEVERITY_COLOURS
from deskfit.cli.report import explanation
from deskfit.cli.terminal import printable
from deskfit.model.findings import Finding


def finding_lines(finding: Finding, paint: Callable[[str, str], str]) -> Iterator[str]:
    severity = paint(finding.severity.value, SEVERITY_COLOURS[finding.severity])
    yield f"  {severity}: {printable(finding.message)} {paint(f'[{finding.rule}]', 'dim')}"
    yield from (f"    {printable(line)}" for line in explanation(finding))
