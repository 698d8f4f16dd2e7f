"""Clusters on which the choice of GPU was seen to go wrong on the real scheduler."""

from tests.support.cases import assert_holds, each_case


@each_case("choice")
def test_case(folder):
    assert_holds(folder)
