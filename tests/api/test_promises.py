"""What programs may rely on beyond the names in docs/api.md."""

import pickle
from importlib import import_module

import pytest

from deskfit import Cluster, InputError, Snapshot
from tests.plan.builders import cluster, desktop, machine, running
from tests.support.files import EXAMPLES

FLEET = [machine("l40s-a"), machine("t4-b")]
DESKS = desktop("desks", "flex", replicas=9)
RESULTS = {
    "check": lambda view: view.check(DESKS),
    "explain": lambda view: view.explain(DESKS),
    "plan": lambda view: view.plan(DESKS, lose=["node/t4-b"]),
    "capacity": lambda view: view.capacity(),
    "audit": lambda view: view.audit(),
    "inventory": lambda view: view.inventory(),
    "snapshot": lambda _: Snapshot.from_file(EXAMPLES / "fleet.yaml"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_survives_pickling(name):
    result = RESULTS[name](cluster(*FLEET, *running(FLEET, "there", "any", "t4-b")))
    assert pickle.loads(pickle.dumps(result)) == result


def test_an_input_error_survives_pickling(tmp_path):
    (path := tmp_path / "broken.yaml").write_text("kind: Node\n  name: [")
    with pytest.raises(InputError) as raised:
        Cluster.from_files(path)
    copied = pickle.loads(pickle.dumps(raised.value))
    assert (type(copied), str(copied), copied.line) == (type(raised.value), str(raised.value), raised.value.line)


@pytest.mark.parametrize(
    "path",
    [
        "deskfit.engine.engine:Engine",
        "deskfit.engine.settings:Settings",
        "deskfit.model.findings:Judgement",
        "deskfit.model.findings:RuleId",
        "deskfit.profiles.schema:parse_profile",
        "deskfit.model.fields:InvalidObject",
        "deskfit.cli.main:main",
    ],
)
def test_a_promised_name_is_at_its_released_path(path):
    module, name = path.split(":")
    assert callable(getattr(import_module(module), name))
