"""Manifests that deskfit was seen to misjudge beside Kueue, Pod Security and other operators."""

from tests.support.cases import assert_holds, each_case


@each_case("neighbours")
def test_case(folder):
    assert_holds(folder)
