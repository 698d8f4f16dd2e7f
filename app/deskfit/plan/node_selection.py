"""Resolves a question's node names and selectors. One that matches nothing is an error that offers near names."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest

from deskfit.fleet.bits import Bits
from deskfit.fleet.nodes import NodeIndex
from deskfit.model.selectors import Requirement, Selector, parse_integer
from deskfit.model.wording import listed

NODE_PREFIX = "node/"
_KEY = r"(?:[A-Za-z0-9][-A-Za-z0-9.]*/)?[A-Za-z0-9][-A-Za-z0-9_.]*"
_VALUE = r"[-A-Za-z0-9_.]*"
_REQUIREMENT = re.compile(
    rf"""\s*(?:
        !\s*(?P<absent>{_KEY})
        | (?P<key>{_KEY})(?:
            \s*(?P<sign>==|=|!=|>|<)\s*(?P<value>{_VALUE})
            | \s+(?P<word>in|notin)\s*\((?P<values>[-A-Za-z0-9_.,\s]*)\)
        )?
    )\s*(?:,(?=.)|$)""",
    re.VERBOSE,
)
_OPERATORS = {"=": "In", "==": "In", "!=": "NotIn", ">": "Gt", "<": "Lt", "in": "In", "notin": "NotIn"}
_LONGEST = 4096
_MOST_COMPARED = 500


class BadQuestion(ValueError):
    """An invalid option in a plan's question. `option` is want, lose, drain, add or waves."""

    def __init__(self, option: str, cause: str) -> None:
        super().__init__(f"{option}: {cause}")
        self.option, self.cause = option, cause


def suggestion(word: str, known: Iterable[str]) -> str:
    """Suggests the names nearest to `word`, or lists some of the known names if none is near."""
    names = nsmallest(_MOST_COMPARED, known, key=lambda name: (-_shared_start(name, word), name))
    close = get_close_matches(word[:320], names, 3, 0.6)
    return f"did you mean {' or '.join(close)}?" if close else f"there are {listed(names, 10) or 'none'}"


def _shared_start(one: str, other: str) -> int:
    return next(
        (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other))
    )


def parse_label_selector(text: str) -> Selector | None:
    """Parses a label selector as `kubectl -l` does. Returns None if it is malformed."""
    requirements, at = [], 0
    while at < len(text):
        if len(text) > _LONGEST or not (found := _REQUIREMENT.match(text, at)):
            return None
        at = found.end()
        if operator := _OPERATORS.get(found["sign"] or found["word"]):
            values = (found["value"],) if found["sign"] else tuple(map(str.strip, found["values"].split(",")))
            if operator in ("Gt", "Lt") and parse_integer(values[0]) is None:
                return None
            requirements.append(Requirement(found["key"], operator, values))
        else:
            requirements.append(
                Requirement(found["key"] or found["absent"], "Exists" if found["key"] else "DoesNotExist")
            )
    return tuple(requirements) or None


def named_node(nodes: NodeIndex, text: str, option: str) -> Bits:
    name = text.removeprefix(NODE_PREFIX)
    if bits := nodes.named(name) & nodes.present:
        return bits
    raise BadQuestion(option, f"there is no node {name!r}; {suggestion(name, _names(nodes))}")


def select_nodes(nodes: NodeIndex, text: str, option: str) -> Bits:
    """Returns the nodes that `node/NAME` or a label selector matches. Raises BadQuestion if there are none."""
    if text.startswith(NODE_PREFIX):
        return named_node(nodes, text, option)
    selector = parse_label_selector(text)
    if selector is None:
        raise BadQuestion(option, f"{text[:200]!r} is neither node/NAME nor a label selector such as key=value")
    if bits := nodes.matching(selector) & nodes.present:
        return bits
    raise BadQuestion(option, f"no node matches {text!r}; {_why_nothing(nodes, selector)}")


def _names(nodes: NodeIndex) -> list[str]:
    return [node.name for node in nodes.each(nodes.present)]


def _why_nothing(nodes: NodeIndex, selector: Selector) -> str:
    unmet = next((rule for rule in selector if not nodes.meeting(rule) & nodes.present), None)
    if unmet is None:
        return "each of its conditions is met, but by different nodes"
    if unmet.key in nodes.labels:
        values = [value for value, bits in nodes.labels[unmet.key].items() if bits & nodes.present]
        return f"for {unmet.key}, {suggestion(unmet.values[0] if unmet.operator == 'In' else '', values)}"
    # A node's name or a label's value without its key, or a key without its prefix.
    word = unmet.values[0] if unmet.values else unmet.key
    if not unmet.values and nodes.named(word) & nodes.present:
        return f"did you mean {NODE_PREFIX}{word}?"
    if holders := [f"{key}={word}" for key, values in sorted(nodes.labels.items()) if word in values]:
        return f"did you mean {' or '.join(holders[:3])}?"
    if longer := [key for key in sorted(nodes.labels) if key.endswith(f"/{unmet.key}")]:
        return f"did you mean the label {' or '.join(longer[:3])}?"
    candidates = [*nodes.labels, *(NODE_PREFIX + name for name in _names(nodes) if not unmet.values)]
    return f"no node has the label {unmet.key}: {suggestion(unmet.key, candidates)}"
