"""A command replaces only its own files, and keeps their mode."""

import shutil
import stat

import pytest

from tests.support.files import EXAMPLES, ROOT, SPREAD, run, write

PROFILES = ("--profiles", ROOT / "policies")
each_writer = pytest.mark.parametrize(
    "command",
    [("snapshot", "-o"), ("capacity", *PROFILES, "--html"), ("plan", *PROFILES, "--want", "cad=1", "--html")],
    ids=lambda command: command[0],
)


@pytest.fixture
def cluster(tmp_path):
    return shutil.copy(EXAMPLES / "fleet.yaml", tmp_path / "fleet.yaml")


@each_writer
@pytest.mark.parametrize("name", ["fleet.yaml", "link", "desks.yaml"])
def test_an_input_or_a_strangers_file_is_left_as_it_is(tmp_path, cluster, command, name):
    (tmp_path / "link").symlink_to(cluster)
    write(tmp_path / "desks.yaml", SPREAD)
    before = (tmp_path / name).read_bytes()
    result = run(*command, tmp_path / name, "--cluster", cluster)
    assert (result.status, name in result.err, (tmp_path / name).read_bytes()) == (2, True, before)


def test_a_snapshot_is_not_written_over_the_one_that_is_read(tmp_path, cluster):
    assert run("snapshot", "--cluster", cluster, "-o", tmp_path / "taken").status == 0
    assert "is the input too" in run("snapshot", "--cluster", tmp_path / "taken", "-o", tmp_path / "taken").err


@each_writer
def test_its_own_file_is_replaced_and_stays_private(tmp_path, cluster, command):
    target = tmp_path / "out"
    target.touch(0o600)
    for _ in range(2):
        assert run(*command, target, "--cluster", cluster).status == 0
        assert (stat.S_IMODE(target.stat().st_mode), target.stat().st_size > 0) == (0o600, True)
