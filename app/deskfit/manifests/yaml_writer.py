"""YAML that kubectl reads back as the same values."""

import re
from typing import Any

import yaml

from deskfit.manifests.yaml_reader import FALSE_SPACES, plain_scalar
from deskfit.model.escaping import escape_quoted, is_active

_NOT_A_NUMBER = re.compile(r"[-+]?\.(?:inf|nan)", re.IGNORECASE)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_str(self, data: str) -> yaml.ScalarNode:
        # PyYAML quotes what it would itself misread, which leaves out y, 1e3 and 08.
        style = '"' if plain_scalar(data) is not data or _NOT_A_NUMBER.fullmatch(data) else None
        if (
            is_active(data)
            or data.startswith(FALSE_SPACES)
            or any(separator in data for separator in "\x85\u2028\u2029")
        ):
            style = '"'
        elif "\n" in data:
            style = "|"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)


_Dumper.add_representer(str, _Dumper.represent_str)


def to_yaml(value: Any) -> str:
    return escape_quoted(yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=float("inf")))
