"""Text for people: counts and lists in words, and the escaping that keeps a user's text harmless."""

import json
import re
from collections.abc import Iterable
from difflib import get_close_matches
from heapq import nsmallest

_SINGULAR = {"have": "has", "are": "is", "do": "does", "lack": "lacks", "offer": "offers", "run": "runs"}


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def saying(number: int, predicate: str) -> str:
    """A count and a plural predicate, made to agree: "1 has no GPU"."""
    verb, _, rest = predicate.partition(" ")
    return f"{number} {_SINGULAR.get(verb, verb) if number == 1 else verb} {rest}".rstrip()


def listed(names: Iterable[str], most: int = 6) -> str:
    first = nsmallest(most + 1, names)
    return ", ".join(first[:most]) + (", ..." if len(first) > most else "")


def nearest(word: str, known: Iterable[str], cutoff: float = 0.7) -> str | None:
    """The known word closest to this one. None if none is close, or if comparing them all would be slow."""
    candidates = list(known)
    close = get_close_matches(word, candidates, 1, cutoff) if len(candidates) <= 300 and len(word) < 320 else []
    return close[0] if close else None


# C0 and C1 controls, line separators, bidirectional controls, and what XML forbids. Newline is added where it counts.
_CONTROL = "\x00-\x09\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff"
# The second # of ##[error], which GitHub obeys anywhere in a line, and of Azure's ##vso[ and TeamCity's ##teamcity[.
_MARKER = r"(?<=#)#(?=[A-Za-z]{0,8}\[)"

_CONTROL_OR_NEWLINE = re.compile(f"[\n{_CONTROL}]")
_CONTROL_OR_MARKER = re.compile(f"[{_CONTROL}]|{_MARKER}")
_COMMAND_MARKER = re.compile(_MARKER)
# GitHub also obeys a line that starts with two colons, after any indentation.
_LEADING_COLONS = re.compile(r"^([^\S\n]*):(?=:)", re.MULTILINE)


def printable(text: str) -> str:
    """Escapes text for people to read: one line, with control characters and CI commands disarmed by backslashes."""
    one_line = _CONTROL_OR_NEWLINE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return _COMMAND_MARKER.sub(r"#\\", _LEADING_COLONS.sub(r"\1:\\", one_line))


def is_active(text: str) -> bool:
    """Whether the text holds a control character or a CI command. YAML must double-quote such a string, on one line."""
    return bool(_CONTROL_OR_MARKER.search(text) or _LEADING_COLONS.search(text))


def escape_quoted(document: str) -> str:
    """Escapes control characters and CI commands in JSON, or in YAML that double-quotes them, keeping the values.

    Both formats read \\u0023 as #.
    """
    return _CONTROL_OR_MARKER.sub(lambda found: f"\\u{ord(found[0]):04x}", document)


def to_json(value: object, *, indent: int | None = None) -> str:
    """ASCII JSON that is safe to print. With no indent, it is one compact line."""
    return escape_quoted(json.dumps(value, indent=indent, separators=None if indent else (",", ":")))
