"""What is public, and that the manual describes it truly."""

import dataclasses
import doctest
import re
import subprocess
import sys

import pytest

import deskfit
from deskfit import api
from tests.support.files import ROOT, write

MANUAL = ROOT / "docs/api.md"


def test_the_manuals_example_runs(monkeypatch):
    monkeypatch.chdir(ROOT)
    flags = doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL
    outcome = doctest.testfile(str(MANUAL), module_relative=False, optionflags=flags)
    assert (outcome.failed, outcome.attempted > 5) == (0, True)


def test_every_exported_name_exists_and_is_documented():
    assert sorted(deskfit.__all__) == [name for name in dir(api) if name[0].isupper()]
    for name in deskfit.__all__:
        assert getattr(deskfit, name).__name__ == name
        assert re.search(rf"`(deskfit\.)?{name}`", MANUAL.read_text()), name
    assert not hasattr(deskfit, "Engine")


def test_every_method_is_documented():
    methods = [name for name in vars(deskfit.Cluster) if not name.startswith("_")]
    assert [name for name in methods if not re.search(rf"`(\w+\.)?{name}[(`]", MANUAL.read_text())] == []


def test_every_documented_member_exists():
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", MANUAL.read_text().partition("## Results")[2], re.MULTILINE)
    assert len(rows) > 15
    for types, members in rows:
        for kind in (getattr(deskfit, name) for name in re.findall(r"`(\w+)`", types)):
            known = {*dir(kind), *getattr(kind, "__dataclass_fields__", ())}
            assert set(re.findall(r"`([a-z_]+)`", members)) <= known, kind


@pytest.mark.parametrize("name", deskfit.__all__)
def test_results_are_frozen(name):
    kind = getattr(deskfit, name)
    if dataclasses.is_dataclass(kind):
        assert kind.__dataclass_params__.frozen
    else:
        assert issubclass(kind, tuple | str) or kind in (deskfit.Cluster, deskfit.InputError)


def loaded_by(statement):
    code = f"{statement}; import sys; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_a_lower_layer_does_not_load_the_api():
    assert "deskfit.api" not in loaded_by("import deskfit.model.findings")


def test_the_api_loads_no_server_and_no_command_line():
    assert not loaded_by("from deskfit import Cluster") & {
        "fastapi",
        "uvicorn",
        "typer",
        "deskfit.webhook",
        "deskfit.cli",
    }


def test_a_type_checker_sees_the_types(tmp_path):
    script = (
        'import deskfit\nreveal_type(deskfit.Cluster.from_files().check("x")[0].findings[0].line)\ndeskfit.Nothing\n'
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", write(tmp_path / "client.py", script)]
    said = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.search(r'Revealed type is "(builtins\.)?int \| None"', said)
    assert 'has no attribute "Nothing"' in said
