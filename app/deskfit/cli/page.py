"""The pages of `capacity` and `plan`: one file with its data, style and script, and a policy that forbids all else."""

import base64
import hashlib
import json
from collections.abc import Sequence
from datetime import UTC, datetime
from importlib.resources import files
from string import Template

from deskfit import CapacityReport, Displaced, Plan
from deskfit.cli import plan_text
from deskfit.model.fields import Json


def capacity_page(report: CapacityReport, taken_at: datetime | None, namespace: str | None) -> str:
    data = {"maps": [report.map], "pending": _pods(report.pending), "unchecked": report.unchecked}
    return _document("Desktop capacity", taken_at, namespace, data)


def plan_page(plan: Plan, taken_at: datetime | None, namespace: str | None) -> str:
    answer = {
        "verdict": plan.verdict,
        "title": plan_text.TITLES[plan.verdict],
        "text": plan_text.answer(plan),
        "lines": [*plan_text.competitions(plan), *plan_text.summary(plan), *plan.notes],
        "wanted": [
            [plan_text.wanted_name(one), one.count, plan_text.placed(one), one.likely, plan_text.remark(one)]
            for one in plan.wanted
            if one.count
        ],
        "troubled": _pods(plan_text.troubled(plan.displaced)),
        "lost": plan.lost,
        # The second map shows the cluster during the first wave.
        "drained": plan.waves[0].nodes if plan.waves else plan.drained,
        "added": plan.added,
        "waves": [wave.nodes for wave in plan.waves or ()],
    }
    data = {"maps": plan.maps, "plan": answer, "pending": _pods(plan.pending), "unchecked": plan.unchecked}
    return _document("Desktop plan", taken_at, namespace, data)


def _pods(pods: Sequence[Displaced]) -> list[Json]:
    return [one.to_json() for one in pods]


def _document(title: str, taken_at: datetime | None, namespace: str | None, data: Json) -> str:
    """Builds the HTML page, in ASCII. Users' text is in the data alone, which the script puts into text nodes."""
    when = taken_at.astimezone(UTC).strftime("%Y-%m-%d %H:%M UTC") if taken_at else None
    template, style, *scripts = (
        files(__package__).joinpath("assets", name).read_text("ascii")
        for name in ("page.html", "page.css", "page_panels.js", "page.js")
    )
    script = "\n".join(scripts)
    whole = {**data, "takenAt": when, "namespace": namespace}
    return Template(template).substitute(
        title=title,
        data=json.dumps(whole, separators=(",", ":")).replace("<", "\\u003c"),
        style=style,
        script=script,
        style_hash=_digest(style),
        script_hash=_digest(script),
    )


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
