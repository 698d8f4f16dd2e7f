"""A few dozen seeded scenarios against the real scheduler; `make differential` runs any number."""

import pytest

from tests.differential.run import injecting
from tests.differential.trial import Trial
from tests.support.scenarios import draw


@pytest.fixture(scope="module")
def cluster(plane):
    with injecting(plane):
        yield plane


@pytest.mark.parametrize("seed", range(36))
def test_the_real_scheduler_does_what_deskfit_says(cluster, seed):
    assert Trial(cluster, draw(seed)).run()["counts"] >= 1
