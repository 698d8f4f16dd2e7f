"""Findings as the text that kubectl shows."""

from collections.abc import Iterable

from deskfit.model.findings import Finding

# The API server cuts every warning to 256 characters once their total passes about 4,096.
_WARNINGS_TOTAL = 3900
_WARNING_LENGTH = 900
_LINE_LENGTH = 500


def one_line(text: str, most: int = _LINE_LENGTH) -> str:
    """Control characters are spelt out: a terminal would obey them, and the API server drops a warning that has one."""
    text = text if len(text) <= most else text[: most - 3] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _lines(title: str, finding: Finding) -> list[str]:
    return [
        f"{title}: {finding.message} [{finding.rule}]",
        *finding.details,
        *(f"fix: {fix.summary}" for fix in finding.fixes),
        *(f"hint: {hint}" for hint in finding.hints),
    ]


def denial(title: str, errors: Iterable[Finding]) -> str:
    """Starts on a line of its own, after the API server's "denied the request:"."""
    return "".join("\n" + "\n  ".join(map(one_line, _lines(title, finding))) for finding in errors)


def warnings(title: str, findings: Iterable[Finding]) -> tuple[str, ...]:
    found, total = [], 0
    for finding in findings:
        first, *rest = _lines(title, finding)
        # Fixes go before the details, so that a cut spares them.
        rest.sort(key=lambda line: not line.startswith("fix: "))
        text = one_line("; ".join([first, *rest]), _WARNING_LENGTH)
        total += len(text.encode())
        if total > _WARNINGS_TOTAL:
            break
        found.append(text)
    return tuple(found)
