"""Naming the rivals of many different workloads."""

from unittest.mock import patch

from deskfit.plan.reasons import Reasons
from tests.plan.builders import cluster, desktop, machine

FLEET = [machine(name, 4) for name in ("l40s-a", "l4-b", "l4-c")]


def names_looked_up(teams):
    """Each team has an anti-affinity of its own, so no two are one demand."""
    manifests = [desktop(f"team-{number}", "apart", replicas=2) for number in range(teams)]
    with patch.object(Reasons, "name", autospec=True, side_effect=Reasons.name) as name:
        plan = cluster(*FLEET).plan(manifests, want={"ultra": 2})
    assert [one.names for one in plan.competition] == [("apart", "ultra")]
    return name.call_count


def test_the_work_grows_with_the_workloads_and_not_with_their_pairs():
    assert names_looked_up(80) < 5 * names_looked_up(20)
