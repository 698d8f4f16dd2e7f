"""Quotas and devices on which the real scheduler, or the source of a newer one, and deskfit disagreed."""

from tests.support.cases import assert_holds, each_case


@each_case("dra-and-quotas")
def test_case(folder):
    assert_holds(folder)
