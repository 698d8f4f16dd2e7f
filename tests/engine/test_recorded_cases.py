"""deskfit against what Kubernetes 1.34.3 did with the recorded cases, and against their exhaustive search."""

import json
from pathlib import Path

import pytest

from tests.support.engine import assert_fixes_work, engine_of

DATA = Path(__file__).parents[1] / "data" / "cases"
CASES = [
    json.loads(line) for name in ("placement", "reports") for line in (DATA / f"{name}.jsonl").read_text().splitlines()
]


@pytest.fixture(scope="module")
def judged():
    return {case["id"]: engine_of(*case["cluster"]).judge(case["workload"]) for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_nothing_that_is_claimed_is_wrong(case, judged):
    judgement = judged[case["id"]]
    least, most = judgement.placed
    if case["verdict"] != "impossible":
        assert judgement.verdict != "impossible" and not judgement.having("error")
    assert all(least <= count <= most for count in case["scheduled"] + case["reach"])
    if judgement.rollout in ("completes", "stuck"):
        assert set(case["rollout"]) <= {judgement.rollout, None}
    assert_fixes_work(engine_of(*case["cluster"]), case["workload"], judgement)
    if case["verdict"] != "fits" and case["reach"][0] >= 1:
        assert any(one.fixes for one in judgement.findings)


@pytest.mark.parametrize(
    ("applies", "holds"),
    [
        pytest.param(lambda case: case["verdict"] == "impossible", lambda _, j: j.verdict == "impossible", id="caught"),
        pytest.param(lambda case: True, lambda case, j: j.verdict == case["verdict"], id="same verdict"),
        pytest.param(
            lambda case: len(set(case["reach"])) == 1, lambda case, j: list(j.placed) == case["reach"], id="exact"
        ),
        pytest.param(lambda case: any(case["rollout"]), lambda _, j: j.rollout in ("completes", "stuck"), id="decided"),
    ],
)
def test_at_least_98_percent_are(applies, holds, judged):
    cases = list(filter(applies, CASES))
    missed = [case["id"] for case in cases if not holds(case, judged[case["id"]])]
    print(f"{len(cases) - len(missed)} of {len(cases)}", missed)
    assert len(missed) <= 0.02 * len(cases), missed
