"""One line that accounts for every node: "12 nodes: 5 eligible, 4 have no GPU, ..."."""

from collections.abc import Iterator

from deskfit.fleet.bits import Bits, from_mask
from deskfit.model.quantity import format_units
from deskfit.placement.room import demands
from deskfit.placement.survey import Survey
from deskfit.rules.case import Case
from deskfit.rules.wording import counted, saying

_MOST_REASONS = 8


def census(case: Case, survey: Survey) -> str:
    everyone = left = survey.world.nodes
    parts = []
    for predicate, bits in _reasons(case, survey):
        if bits & left:
            parts.append(((bits & left).bit_count(), predicate))
            left &= ~bits
    if len(parts) > _MOST_REASONS:
        parts[_MOST_REASONS:] = [(sum(number for number, _ in parts[_MOST_REASONS:]), "are ruled out otherwise")]
    summary = [f"{left.bit_count()} eligible", *(saying(*part) for part in parts)]
    return f"{counted(everyone.bit_count(), 'node')}: {', '.join(summary)}"


def _reasons(case: Case, survey: Survey) -> Iterator[tuple[str, Bits]]:
    world, pod, nodes = survey.world, survey.pod, survey.world.fleet.nodes
    unfit = ~survey.attracted | from_mask(survey.room == 0)
    for predicate, bits in case.profile.exclusions() if case.profile else ():
        yield predicate, bits & unfit
    terms = pod.node_terms or ()
    shared = [rule for rule in terms[0].labels[:32] if all(rule in term.labels for term in terms[1:])] if terms else []
    for requirement in (*pod.node_selector, *shared)[:32]:
        yield f"do not meet {requirement}", ~nodes.meeting(requirement) & ~survey.attracted
    yield (f"are not {pod.node_name}" if pod.node_name else "do not meet the node affinity"), ~survey.attracted
    for taint, bits in survey.taints.items():
        if not world.passes(taint):
            yield f"have the taint {taint}", bits
    yield "are out of reach of a volume", ~survey.near_volumes
    for spreading in survey.spreadings:
        yield f"lack the label {spreading.constraint.key}", spreading.unlabelled
    yield "are cordoned", survey.cordoned & survey.unavailable
    for taint, bits in survey.taints.items():
        yield f"have the passing taint {taint.key}", bits & survey.unavailable
    for name, amount in demands(pod.requests).items():
        short = from_mask(survey.free[name] < amount)
        if name == "pods":
            yield "have no pod slot left", short
        else:
            yield f"offer no {name}", short & ~nodes.offering.get(name, 0)
            yield f"have less than {format_units(name, amount)} {name}{'' if world.others_leave else ' free'}", short
    yield "have the host port in use", survey.ports_taken
    yield "are closed by anti-affinity with other pods", survey.closed
    yield "are in a domain that a spread constraint finds too full", survey.unspread
    yield "are not beside a pod that the affinity asks for", ~survey.attractions[0].nodes
