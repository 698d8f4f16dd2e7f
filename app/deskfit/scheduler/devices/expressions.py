"""What can be told from the text of a CEL selector: which fields of a device it reads, and what it can cost.

Every device has a UUID of its own, so devices are alike only in the fields that a selector reads. Both answers err on
the safe side: an expression that is not understood reads everything.
"""

import re
from typing import NamedTuple

_TOKEN = re.compile(
    r"""//[^\n]*
    | [bB]?[rR][bB]?(?:'''.*?'''|\"\"\".*?\"\"\"|'[^']*'|"[^"]*")
    | [bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\"|'(?:\\.|[^\\'])*'|"(?:\\.|[^\\"])*")
    | \w+ | && | \|\| | \.\? | \[\? | == | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_PLAIN_STRING = re.compile(r"""'([^'"\\]*)'|"([^'"\\]*)\"""")
_SECTIONS = ("attributes", "capacity")
_BEFORE_OPERAND = ("", "(", "&&", "||", ",", "?", ":")
_LOOPS = ("all", "exists", "exists_one", "existsOne", "map", "filter")
_BINDINGS = ("bind", "optMap", "optFlatMap", "map")
_MULTIPLYING = ("replace", "join", "format")
_MOST_ITERATIONS = 10_000  # the interpreter stops there
_MOST_TYPES = 20_000
_MOST_FIELDS = 32  # of a device
LONGEST = 10 * 1024  # the API server's limit


class Field(NamedTuple):
    section: str  # attributes or capacity
    name: str  # in full: gpu.nvidia.com/memory


class Analysis(NamedTuple):
    fields: tuple[Field, ...] | None  # None if it may read any
    drivers: tuple[str, ...]  # those that it compares device.driver with
    steps: int  # an upper estimate for one evaluation, in a StepBudget's steps


def is_cheap_to_compile(expression: str) -> bool:
    """Bounds the types that the checker builds, one for each token. A map that holds a bound value can double them."""
    tokens = _TOKEN.findall(expression)
    maps, bindings = tokens.count("{"), min(sum(map(tokens.count, _BINDINGS)), 64)
    size: int = min(2 ** min(maps, 64), (maps + 1) ** (bindings + 1)) * (tokens.count("[") + 1 if bindings else 1)
    return size * len(tokens) <= _MOST_TYPES


def analyse(expression: str) -> Analysis:
    """Finds the fields that an expression reads, the drivers that it names, and its cost. It must compile."""
    tokens = _Tokens([token for token in _TOKEN.findall(expression) if not token.startswith("//")])
    drivers = [
        tokens.string(at + 4) for at in tokens.uses("device") if tokens.between(at + 1, at + 4) == [".", "driver", "=="]
    ]
    return Analysis(_fields(tokens), tuple(filter(None, drivers)), _steps(tokens.all, len(expression)))


class _Tokens:
    def __init__(self, tokens: list[str]) -> None:
        self.all = tokens
        self._variables: dict[str, list[int]] = {}
        for at, token in enumerate(tokens):
            # A name after a dot is a field's, unless nothing stands before the dot.
            if (
                self[at - 1] not in (".", ".?")
                or not re.search(r"""[\w)\]}'"]$""", self[at - 2])
                or self[at - 2] == "in"
            ):
                self._variables.setdefault(token, []).append(at)

    def __getitem__(self, at: int) -> str:
        return self.all[at] if 0 <= at < len(self.all) else ""

    def between(self, start: int, end: int) -> list[str]:
        return [self[at] for at in range(start, end)]

    def uses(self, variable: str) -> list[int]:
        return self._variables.get(variable, [])

    def string(self, at: int) -> str | None:
        match = _PLAIN_STRING.fullmatch(self[at])
        return match and (match[1] or match[2])

    def key_read(self, start: int, end: int) -> str | None:
        """Returns the one key that is read from the map which the tokens from `start` to `end` stand for."""
        if self[end] in (".", ".?") and self[end + 1].isidentifier() and self[end + 2] != "(":
            return self[end + 1]
        if self[end] in ("[", "[?") and self[end + 2] == "]":
            return self.string(end + 1)
        if self[start - 1] == "in" and self[start - 3] in _BEFORE_OPERAND and self[end] in ("", ")", "&&", "||", "?"):
            return self.string(start - 2)
        return None

    def is_bound_at(self, at: int) -> bool:
        """Tells whether this token is the name that a cel.bind introduces."""
        return self.between(at - 4, at) == ["cel", ".", "bind", "("]


def _fields(tokens: _Tokens) -> tuple[Field, ...] | None:
    found = set()
    aliases = set()
    for start in tokens.uses("device"):
        dot, section, opening, _, closing = tokens.between(start + 1, start + 6)
        if dot == "." and section in ("driver", "allowMultipleAllocations"):
            continue
        domain, end = tokens.string(start + 4), start + 6
        if dot != "." or section not in _SECTIONS or (opening, closing) != ("[", "]") or not domain:
            return None
        if key := tokens.key_read(start, end):
            found.add(Field(section, f"{domain}/{key}"))
        elif tokens.is_bound_at(start - 2) and tokens[end] == "," and tokens[start - 2] not in aliases:
            alias = tokens[start - 2]
            aliases.add(alias)
            keys = [tokens.key_read(at, at + 1) for at in tokens.uses(alias) if at != start - 2]
            if not keys or None in keys:
                return None
            found.update(Field(section, f"{domain}/{key}") for key in keys)
        else:
            return None
    return tuple(sorted(found))


def _steps(tokens: list[str], length: int) -> int:
    """Estimates the most that one evaluation costs. Loops multiply it, and bound values can grow exponentially."""
    width = _MOST_ITERATIONS if "split" in tokens or "+" in tokens else max(_MOST_FIELDS, tokens.count(",") + 1)
    iterations = min(width ** min(_loop_depth(tokens), 4), _MOST_ITERATIONS)
    bindings = sum(map(tokens.count, _BINDINGS))
    copies = tokens.count("+") + 1
    if bindings > 1:  # a list that holds a bound value twice doubles it too
        copies += tokens.count(",") - 2 * tokens.count("bind")
    size = max(copies, 1) ** min(bindings, 64) * (length + 64)
    for _ in range(min(sum(map(tokens.count, _MULTIPLYING)), 8)):
        size *= size if bindings else length + 64
    repeats = sum(token.count("{") for token in tokens if len(token) > 1) if "matches" in tokens else 0
    per_iteration = len(tokens) // 2 + size // 1000 + 20 * tokens.count("matches") + 500 * repeats
    return int(10 + iterations * per_iteration)


def _loop_depth(tokens: list[str]) -> int:
    open_calls: list[bool] = []  # for each open parenthesis, whether it is a loop's
    depth = deepest = 0
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            open_calls.append(before in _LOOPS)
            depth += open_calls[-1]
            deepest = max(deepest, depth)
        elif token == ")" and open_calls:
            depth -= open_calls.pop()
    return deepest
