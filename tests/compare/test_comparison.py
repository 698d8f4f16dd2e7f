"""The comparison of two versions sees a difference where there is one, and only there."""

import shutil

from tests.compare.inputs import every_input
from tests.compare.run import answers, by_field, commands_for
from tests.support.files import ROOT


def test_a_changed_verdict_is_named_by_its_command_and_field(tmp_path):
    changed = shutil.copytree(ROOT / "app", tmp_path / "app")
    findings = changed / "deskfit/model/findings.py"
    findings.write_text(findings.read_text().replace('FITS = "fits"', 'FITS = "fine"'))
    commands = commands_for(next(one for one in every_input(()) if one.name == "injection/proxy-comes-first"), tmp_path)

    found = by_field(*answers([ROOT / "app", changed], commands, tmp_path))

    expected = {"injection/proxy-comes-first": ("fits", "fine")}
    assert found == {"check.workloads.verdict": expected, "explain.workloads.verdict": expected}
