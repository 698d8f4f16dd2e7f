"""Machines on which the real KubeVirt and deskfit were seen to disagree."""

from tests.support.cases import assert_holds, each_case


@each_case("vms")
def test_case(folder):
    assert_holds(folder)
