"""A plan as text. The answer comes first."""

from collections import Counter
from collections.abc import Iterator, Sequence

from deskfit import Displaced, Outcome, Plan, PlanVerdict, Wanted
from deskfit.cli.terminal import Paint, counted
from deskfit.model.wording import listed, printable

TITLES = {
    PlanVerdict.FITS: "Fits",
    PlanVerdict.MAY_FIT: "May fit",
    PlanVerdict.FALLS_SHORT: "Falls short",
    PlanVerdict.UNKNOWN: "Unknown",
}
_COLOURS = {PlanVerdict.FITS: "green", PlanVerdict.FALLS_SHORT: "red"}
_WORST_FIRST = (Outcome.STRANDED, Outcome.BLOCKED, Outcome.MAY_MOVE, Outcome.MOVES)
_MOST_ROWS = 20
_MOST_NAMED = 8


def blocks(plan: Plan, paint: Paint) -> Iterator[list[str]]:
    title = paint(paint(TITLES[plan.verdict], _COLOURS.get(plan.verdict, "yellow")), "bold")
    first = [f"{title}: {printable(answer(plan))}", *map(printable, competitions(plan)), *_costs(plan)]
    rest = (_wanted(plan, paint), _waves(plan), _displaced(plan), _pending(plan), _seats(plan, paint), _notes(plan))
    return filter(None, (first, *map(list, rest)))


def answer(plan: Plan) -> str:
    """The sentence that follows the verdict's title."""
    if plan.waves is not None:
        return _answer_in_waves(plan)
    total = sum(one.count for one in plan.wanted) + len(plan.displaced)
    desktops = all(one.profile for one in plan.wanted) and all(one.profile for one in plan.displaced)
    pods = counted(total, "desktop" if desktops else "pod")
    if not total:
        return "no pod needs a node."
    if plan.verdict is PlanVerdict.FITS:
        return f"all {pods} get a node, in any order." if total > 1 else f"{pods} gets a node."
    estimate = f" Likely {plan.likely_shortfall:,} (an estimate)."
    if plan.verdict is PlanVerdict.FALLS_SHORT:
        fails = "cannot move or get" if any(one.outcome is Outcome.BLOCKED for one in plan.displaced) else "cannot get"
        more = estimate if plan.likely_shortfall > plan.shortfall else ""
        share = f"at least {plan.shortfall:,} of {pods}" if plan.shortfall < total else f"{'all ' * (total > 1)}{pods}"
        return f"{share} {fails} a node, in any order.{more}"
    if plan.verdict is PlanVerdict.UNKNOWN:
        return f"some of the {pods} could not be judged." if total > 1 else f"{pods} could not be judged."
    likely = f"{plan.likely_shortfall:,} will not" if plan.likely_shortfall else "all will"
    return f"of {pods}, some may get no node, depending on their order. Likely {likely} (an estimate)."


def _answer_in_waves(plan: Plan) -> str:
    waves, nodes = plan.waves or (), counted(len(plan.drained), "node")
    share = f"{len(plan.drained) - len(plan.undrainable):,} of {nodes}" if plan.undrainable else nodes
    if not waves:
        return f"no wave can take {'any of the ' * (len(plan.drained) > 1)}{nodes}."
    text = f"{share} can be drained in {counted(len(waves), 'wave')}."
    return text + " Plan again before each wave marked *." * any(not wave.certain for wave in waves)


def competitions(plan: Plan) -> list[str]:
    return [f"{one}." for one in plan.competition]


def wanted_name(one: Wanted) -> str:
    return f"{one.kind} {one.namespace}/{one.name}" if one.kind else one.profile or ""


def placed(one: Wanted) -> str:
    least, most = one.placed
    return f"{least:,}" if least == most else f"{least:,} to {most:,}"


def remark(one: Wanted) -> str:
    fallback = f"likely {one.likely_on_fallback:,} on a fallback" if one.likely_on_fallback else None
    return "; ".join(filter(None, (one.reason, fallback)))


def _table(heading: Sequence[str], rows: list[Sequence[str]], paint: Paint) -> Iterator[str]:
    """Lays out a table whose rows hold a name, figures, and a remark that has no heading."""
    rows = [[printable(cell) for cell in row] for row in ([*heading, ""], *rows)]
    widths = [max(len(row[column]) for row in rows) for column in range(len(heading))]
    for index, (name, *figures, last) in enumerate(rows):
        cells = [name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), last]
        line = f"  {'  '.join(cells)}".rstrip()
        yield line if index else paint(line, "dim")


def _left_out(total: int, noun: str) -> Iterator[str]:
    if total > _MOST_ROWS:
        yield f"  and {counted(total - _MOST_ROWS, f'more {noun}')}; --format json lists them all"


def _wanted(plan: Plan, paint: Paint) -> Iterator[str]:
    wanted = [one for one in plan.wanted if one.count]
    if len(wanted) > _MOST_ROWS:
        wanted.sort(key=lambda one: (one.placed.at_most - one.count, one.placed.at_least - one.count))
    rows: list[Sequence[str]] = [
        (wanted_name(one), f"{one.count:,}", placed(one), f"{one.likely:,}", remark(one)) for one in wanted[:_MOST_ROWS]
    ]
    if rows:
        yield from _table(("", "wanted", "placed", "likely"), rows, paint)
        yield from _left_out(len(wanted), "row")
    if running := sum(bool(one.kind) and not one.count for one in plan.wanted):
        yield f"  running already, with nothing to add: {counted(running, 'workload')}"


def _waves(plan: Plan) -> Iterator[str]:
    for number, wave in enumerate(plan.waves or (), 1):
        size = f"{counted(len(wave.nodes), 'node')}, {counted(wave.pods, 'pod')} now"
        yield printable(f"  wave {number}{'' if wave.certain else '*'} ({size}): {' '.join(wave.nodes)}")
    for one in plan.undrainable[:_MOST_ROWS]:
        yield printable(f"  no wave can take {one.node}: {one.reason}")
    yield from _left_out(len(plan.undrainable), "node")


def _tally(pods: Sequence[Displaced]) -> str:
    counts = Counter(one.outcome for one in pods if one.restarts or one.outcome is not Outcome.MOVES)
    words = {Outcome.MOVES: "sure to move", Outcome.MAY_MOVE: "may move"}
    parts = [f"{counts[one]:,} {words.get(one, one.value)}" for one in _WORST_FIRST if counts[one]]
    if ending := len(pods) - counts.total():
        parts.append(f"{ending:,} with room if started again")
    return ", ".join(parts)


def _costs(plan: Plan) -> Iterator[str]:
    """Yields what the displaced lose even where there is room."""
    if bare := sum(not one.restarts for one in plan.displaced):
        forced = ", and kubectl drain refuses without --force" if plan.drained else ""
        yield f"Bare Pods: {bare:,}. Such a session ends, nothing restarts it{forced}."
    if lesser := sum(one.likely_on_lesser_gpu for one in plan.displaced):
        yield f"Likely {lesser:,} would come back on a lesser GPU, as a fallback (an estimate)."


def troubled(pods: Sequence[Displaced]) -> list[Displaced]:
    return sorted(
        (one for one in pods if one.outcome is not Outcome.MOVES), key=lambda o: _WORST_FIRST.index(o.outcome)
    )


def _change(plan: Plan) -> str:
    verbs = (("losing", plan.lost), ("draining", plan.drained), ("adding", plan.added))
    parts = [f"{verb} {nodes[0] if len(nodes) == 1 else counted(len(nodes), 'node')}" for verb, nodes in verbs if nodes]
    text = " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
    return text[:1].upper() + text[1:]


def _displacement(plan: Plan) -> str | None:
    if plan.waves is not None or not (plan.lost or plan.drained):
        return None
    pods = f"{counted(len(plan.displaced), 'pod')}: {_tally(plan.displaced)}" if plan.displaced else "no pod"
    return f"{_change(plan)} displaces {pods}."


def summary(plan: Plan) -> Iterator[str]:
    """Yields the summary lines for the HTML page, which shows the pods and the waves in its own way."""
    yield from filter(None, [_displacement(plan)])
    yield from _costs(plan)
    if plan.undrainable:
        first, others = plan.undrainable[0], [one.node for one in plan.undrainable[1:]]
        rest = f" Nor {counted(len(others), 'other node')}: {listed(others, _MOST_NAMED)}." if others else ""
        yield f"No wave can take {first.node}: {first.reason}.{rest}"
    yield from _pending(plan)


def _displaced(plan: Plan) -> Iterator[str]:
    if (headline := _displacement(plan)) is None:
        return
    yield printable(headline)
    groups: dict[tuple[Outcome, str], list[Displaced]] = {}
    for one in troubled(plan.displaced):
        groups.setdefault((one.outcome, one.cause), []).append(one)
    for (outcome, cause), pods in list(groups.items())[:_MOST_ROWS]:
        first = pods[0]
        if len(pods) == 1:
            about = f"{first.namespace}/{first.name} ({f'{first.profile}, ' if first.profile else ''}on {first.node})"
            yield printable(f"  {outcome.value:<8}  {about}: {first.reason}")
            continue
        profiles = Counter(one.profile or "no profile" for one in pods).most_common(6)
        yield printable(
            f"  {outcome.value:<8}  {len(pods):,} pods ({', '.join(f'{n:,} {name}' for name, n in profiles)})"
        )
        yield printable(f"{'':12}for each: {cause}")
        yield printable(f"{'':12}{listed((f'{one.namespace}/{one.name}' for one in pods), _MOST_NAMED)}")
    yield from _left_out(len(groups), "group")


def _pending(plan: Plan) -> Iterator[str]:
    counts = Counter(one.outcome for one in plan.pending)
    words = {
        Outcome.MOVES: "will get a node",
        Outcome.MAY_MOVE: "may get a node",
        Outcome.STRANDED: "will go on waiting",
    }
    if plan.pending:
        fates = ", ".join(f"{counts[outcome]:,} {text}" for outcome, text in words.items() if counts[outcome])
        yield f"Of {counted(len(plan.pending), 'pod')} Pending already, {fates}."


def _seats(plan: Plan, paint: Paint) -> Iterator[str]:
    """Yields a table of the free seats before and after nodes are added."""
    if plan.added and plan.waves is None:
        changed = [one for one in plan.seats if one.before != one.after]
        rows: list[Sequence[str]] = [(one.profile, f"{one.before:,}", f"{one.after:,}", "") for one in changed]
        estimate = " (an estimate)" if plan.wanted or plan.displaced or plan.pending else ""
        added = counted(len(plan.added), "more node")
        yield f"Free seats with {added}{estimate}:" if rows else f"With {added}, no profile has more free seats."
        yield from _table(("", "now", "after"), rows, paint) if rows else ()


def _notes(plan: Plan) -> Iterator[str]:
    return (printable(f"note: {note}") for note in plan.notes)
