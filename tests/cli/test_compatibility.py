"""No option, exit status or JSON field of a release has gone, or changed its type."""

import json

import pytest

from tests.support import cli_surface
from tests.support.files import ROOT

SURFACES = {path.stem: json.loads(path.read_text()) for path in sorted(ROOT.glob("tests/data/cli-surface-*.json"))}
each_release = pytest.mark.parametrize("released", SURFACES.values(), ids=SURFACES)


def lost(released, present):
    return [(name, item) for name, items in released.items() for item in items if item not in present.get(name, ())]


@each_release
def test_every_released_option_is_still_there(released):
    assert lost(released["options"], cli_surface.options()) == []


@each_release
def test_every_released_field_is_still_there(released, tmp_path):
    assert lost(released["outputs"], cli_surface.outputs(tmp_path)) == []
