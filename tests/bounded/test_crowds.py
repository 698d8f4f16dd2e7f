"""The work for one desktop does not grow with the number of others."""

import copy

import pytest

from tests.bounded.measures import counted_lines
from tests.support.cluster import profile
from tests.support.seats import FrontDesk, a10, desk, refused_by_scheduler, t4

STUCK = {
    "too large": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "1000", "nvidia.com/gpu": "1"}}}]},
    "no such node": {"nodeSelector": {"no": "such"}},
    "gated": {"schedulingGates": [{"name": "example.org/later"}]},
    "no claim": {"volumes": [{"name": "home", "persistentVolumeClaim": {"claimName": "missing"}}]},
}


def lines_for_a_login(stuck, spec):
    front = FrontDesk(a10("a", 4), t4("t", 8), desk(), profile("big", gpu={"models": ["A10"]}))
    first = front.admit("big", namespace="stuck")
    for number in range(stuck):
        pod = copy.deepcopy(first)
        pod["metadata"]["name"] = pod["metadata"]["labels"]["app"] = f"stuck-{number}"
        pod["spec"] |= spec
        front.engine.put(pod if "schedulingGates" in spec else refused_by_scheduler(pod))
    front.now += 100
    for _ in range(30):  # each of the first logins examines a few of the stuck pods
        front.next_gpu()
    with counted_lines() as work:
        assert front.next_gpu() == "nvidia.com/gpu"
    return work.lines


@pytest.mark.parametrize("spec", STUCK.values(), ids=STUCK)
def test_a_login_beside_2000_stuck_pods_of_another_namespace(spec):
    assert lines_for_a_login(2000, spec) < 1.2 * lines_for_a_login(0, spec)
