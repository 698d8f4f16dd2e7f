"""Label selectors and node selector terms."""

import re
from functools import lru_cache
from typing import NamedTuple

import orjson

from deskfit.model.fields import (
    InvalidObject,
    Json,
    Labels,
    Path,
    each_map,
    get_labels,
    get_list,
    get_map,
    get_str,
    get_strings,
)

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")
_LONGEST_REMEMBERED = 8192
_LABEL_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_NODE_OPERATORS = (*_LABEL_OPERATORS, "Gt", "Lt")
_NONE: frozenset[str] = frozenset()


def parse_integer(text: str) -> int | None:
    """Parses a base-10 int64 as Go does, or returns None. Python's int() accepts more forms."""
    if _INTEGER.fullmatch(text) and -(2**63) <= (number := int(text)) < 2**63:
        return number
    return None


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value (None if the label is absent) meets this."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        bound, number = self.bound, parse_integer(value or "")
        if bound is None or number is None:
            return False
        return number > bound if self.operator == "Gt" else number < bound

    @property
    def bound(self) -> int | None:
        """The number of a Gt or Lt. It must be a valid label value too, so it cannot have a sign."""
        return parse_integer(self.values[0]) if self.values[0][:1].isdigit() else None

    @property
    def broken(self) -> bool:
        """Whether it is a Gt or Lt that the API server accepts and the scheduler cannot parse."""
        return self.operator in ("Gt", "Lt") and self.bound is None

    def __str__(self) -> str:
        shown = ", ".join(value or '""' for value in self.values[:4]) + (", ..." if len(self.values) > 4 else "")
        return f"{self.key} {self.operator} [{shown}]" if self.values else f"{self.key} {self.operator}"


# All requirements must hold, so the empty selector matches everything.
Selector = tuple[Requirement, ...]


def matches(selector: Selector | None, labels: Labels) -> bool:
    """Whether the labels meet every requirement. A null selector matches nothing."""
    if selector is None:
        return False
    for requirement in selector:  # noqa: SIM110 - twice as fast as all(), and on every request's path
        if not requirement.accepts(labels.get(requirement.key)):
            return False
    return True


def equalities(labels: Labels) -> Selector:
    return tuple([Requirement(key, "In", (value,)) for key, value in labels.items()]) if labels else ()


class NodeTerm(NamedTuple):
    """One of the ORed terms of a node selector. An empty term matches no node."""

    labels: Selector
    names: Selector = ()

    def accepts(self, name: str, labels: Labels) -> bool:
        if not self.labels and not self.names:
            return False
        return matches(self.labels, labels) and all(rule.accepts(name) for rule in self.names)


def parse_requirement(raw: Json, at: Path, operators: tuple[str, ...] = _NODE_OPERATORS) -> Requirement:
    key, operator, values = get_str(raw, "key", at), get_str(raw, "operator", at), get_strings(raw, "values", at)
    if not key:
        raise InvalidObject((*at, "key"), "is required")
    if operator not in operators:
        raise InvalidObject((*at, "operator"), f"{operator[:63]!r} is not one of {', '.join(operators)}")
    if operator in ("In", "NotIn"):
        if not values:
            raise InvalidObject((*at, "values"), f"{operator} needs at least one value")
    elif operator in ("Exists", "DoesNotExist"):
        if values:
            raise InvalidObject((*at, "values"), f"{operator} takes no values")
    elif len(values) != 1:
        raise InvalidObject((*at, "values"), f"{operator} needs exactly one value")
    return Requirement(key, operator, values)


def get_selector(parent: Json, key: str, at: Path) -> Selector | None:
    if parent.get(key) is None:
        return None
    raw, at = get_map(parent, key, at), (*at, key)
    if "matchExpressions" not in raw:
        return equalities(get_labels(raw, "matchLabels", at))
    expressions = [parse_requirement(*item, _LABEL_OPERATORS) for item in each_map(raw, "matchExpressions", at)]
    return (*equalities(get_labels(raw, "matchLabels", at)), *expressions)


def parse_node_term(raw: Json, at: Path) -> NodeTerm:
    names = []
    for item, where in each_map(raw, "matchFields", at):
        names.append(parse_requirement(item, where, ("In", "NotIn")))
        if names[-1].key != "metadata.name":
            raise InvalidObject((*where, "key"), "only metadata.name can be matched as a field")
    return NodeTerm(_node_requirements(raw, at), tuple(names))


def _node_requirements(term: Json, at: Path) -> Selector:
    """Parses a term's matchExpressions through a cache, since a profile puts the same few dozen into every pod."""
    try:
        encoded = list(map(orjson.dumps, get_list(term, "matchExpressions", at)))
        if sum(map(len, encoded)) <= _LONGEST_REMEMBERED:
            return tuple(map(_decoded_requirement, encoded))
    except (InvalidObject, orjson.JSONEncodeError):
        pass  # read again, for an error with its path
    return tuple([parse_requirement(*item) for item in each_map(term, "matchExpressions", at)])


@lru_cache(maxsize=1024)
def _decoded_requirement(encoded: bytes) -> Requirement:
    return parse_requirement(get_map({"": orjson.loads(encoded)}, "", ()), ())


def get_node_terms(parent: Json, key: str, at: Path) -> tuple[NodeTerm, ...] | None:
    """The terms of a required node selector; None, which allows every node, if it is absent."""
    if parent.get(key) is None:
        return None
    raw, at = get_map(parent, key, at), (*at, key)
    terms = tuple([parse_node_term(*item) for item in each_map(raw, "nodeSelectorTerms", at)])
    if not terms:
        raise InvalidObject((*at, "nodeSelectorTerms"), "needs at least one term")
    return terms


def can_hold(requirements: list[Requirement]) -> bool:
    """Whether some value, or none at all, meets these requirements on one key."""
    others = {requirement for requirement in requirements if requirement.operator not in ("In", "NotIn")}
    candidates: set[str | None]
    if listed := [requirement.values for requirement in requirements if requirement.operator == "In"]:
        candidates = {*listed[0]}
        candidates.intersection_update(*listed[1:])
        candidates.difference_update(*(rule.values for rule in requirements if rule.operator == "NotIn"))
    else:
        # Leading zeros give every number more spellings than any NotIn lists.
        floors = [requirement.bound or 0 for requirement in others if requirement.operator == "Gt"]
        candidates = {None, str(max(floors, default=-1) + 1)}
    # Of several bounds on one side, the tightest decides; a broken one is the tightest of all.
    others = set({rule.operator: rule for rule in sorted(others, key=_tightness)}.values())
    return any(all(requirement.accepts(value) for requirement in others) for value in candidates)


def _tightness(rule: Requirement) -> tuple[bool, int]:
    bound = (rule.bound or 0) if rule.values else 0
    return rule.broken, bound if rule.operator == "Gt" else -bound


def by_key(selector: Selector) -> dict[str, list[Requirement]]:
    grouped: dict[str, list[Requirement]] = {}
    for requirement in selector:
        grouped.setdefault(requirement.key, []).append(requirement)
    return grouped


class KeyRule(NamedTuple):
    required: bool = False  # the label must exist
    allowed: frozenset[str] | None = None  # None allows every value, and the empty set only the label's absence
    forbidden: frozenset[str] = _NONE

    def accepts(self, value: str | None) -> bool:
        if value is None:
            return not self.required
        return (self.allowed is None or value in self.allowed) and value not in self.forbidden


def merge_by_key(selector: Selector) -> dict[str, KeyRule]:
    allowed: dict[str, frozenset[str] | None] = {}
    forbidden: dict[str, set[str]] = {}
    required = set()
    for key, operator, values in selector:
        so_far = allowed.setdefault(key, None)
        if operator == "NotIn":
            forbidden.setdefault(key, set()).update(values)
        elif operator != "Exists":  # DoesNotExist has no values, so it allows none
            allowed[key] = frozenset(values) if so_far is None else so_far.intersection(values)
        if operator in ("In", "Exists"):
            required.add(key)
    return {
        key: KeyRule(key in required, values, frozenset(forbidden.get(key, _NONE))) for key, values in allowed.items()
    }


class MergedSelector:
    """A selector merged by key, so that the time to match depends on the labels and not on the selector's size."""

    __slots__ = ("_required", "_rules")

    def __init__(self, selector: Selector) -> None:
        self._rules = merge_by_key(selector)
        self._required = sum(rule.required for rule in self._rules.values())

    def matches(self, labels: Labels) -> bool:
        met = 0
        for key in self._rules.keys() & labels.keys():
            if not self._rules[key].accepts(labels[key]):
                return False
            met += self._rules[key].required
        return met == self._required
