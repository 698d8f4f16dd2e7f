"""Clusters on which a real autoscaler and deskfit were seen to disagree."""

from tests.support.cases import assert_holds, each_case


@each_case("pools")
def test_case(folder):
    assert_holds(folder)
