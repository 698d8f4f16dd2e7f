"""Keeps users' text from being acted on by a terminal, a CI runner or an XML parser."""

import json
import re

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
