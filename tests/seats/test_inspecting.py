"""What `explain`, `capacity`, `audit` and a profile's status make of choices and of Pending desktops."""

import pytest

from deskfit.admission.reseating import waiting_desktops
from deskfit.reports.capacity import NodeSurvey, count_seats
from deskfit.reports.pending import missed_seats
from deskfit.reports.status import profile_status
from tests.support.engine import GPU, engine_of, node, profile, quota, running, thing, workload
from tests.support.files import run, write
from tests.support.insight import as_json, on_cluster
from tests.support.seats import (
    A10_THEN_T4,
    ANY_SLICE,
    LABEL,
    LARGE,
    MEDIUM,
    SHARED,
    SMALL,
    FrontDesk,
    a10,
    bound,
    desk,
    gfd,
    mig,
    refused_by_scheduler,
    t4,
    whole_l4,
)

FULL = [a10("a", zone="a"), running("other", "a")]


def seats(*objects, namespace=None):
    engine = engine_of(*objects)
    return count_seats(engine.context(), NodeSurvey(engine.context()), "desk", namespace)


def waiting(of=None, **options):
    """A desktop that was admitted while the only A10 was taken."""
    return refused_by_scheduler(FrontDesk(*FULL, of or desk()).admit(name="late", **options))


def rules(findings):
    return [finding["rule"] for finding in findings if finding["severity"] != "note"]


@pytest.mark.parametrize(
    ("objects", "by_choice"),
    [
        pytest.param([*FULL, a10("b", 2), t4("t", 4), desk()], [(GPU, 3, 2), (SHARED, 4, 4)], id="tiers add up"),
        pytest.param(
            [mig("m", {SMALL: 2, MEDIUM: 1, LARGE: 1}), profile("desk", **ANY_SLICE)],
            [(SMALL, 2, 2), (MEDIUM, 1, 1), (LARGE, 1, 1)],
            id="sizes add up",
        ),
        pytest.param(
            [mig("m", {SMALL: 2, MEDIUM: 2}), profile("desk", resources={"requests": {"cpu": 5}}, **ANY_SLICE)],
            [(SMALL, 2, 2), (MEDIUM, 1, 1)],
            id="sizes share a node's processors",
        ),
        pytest.param(
            [a10("a", 2), whole_l4("l", 3), desk(fallback={"gpus": [{}]})],
            [(GPU, 2, 2), (GPU, 3, 3)],
            id="a card that two tiers allow counts once",
        ),
        pytest.param(
            [a10("a", 4, "a"), t4("ta", 4, "a"), t4("tb", 4, "b"), desk(ha={"level": "zone", "groupBy": "profile"})],
            [(GPU, 1, 1), (SHARED, 1, 1)],
            id="HA binds across tiers",
        ),
        pytest.param(
            [a10("a", 4), t4("t", 4), desk(), quota({f"requests.{GPU}": "1", "pods": "3"})],
            [(GPU, 1, 1), (SHARED, 2, 2)],
            id="each quota binds the choices that it counts",
        ),
    ],
)
def test_capacity_counts_every_choice(objects, by_choice):
    found = seats(*objects, namespace="default")
    assert [(one.resource, one.total, one.free) for one in found.choices] == by_choice
    assert (found.total, found.free) == (sum(one[1] for one in by_choice), sum(one[2] for one in by_choice))
    assert found == seats(*objects, namespace="default")


def test_a_node_is_explained_by_the_choice_whose_hardware_it_has():
    engine = engine_of(*FULL, t4("t", cordoned=True), whole_l4("l"), desk())
    found = count_seats(engine.context(), NodeSurvey(engine.context()), "desk")
    why = {one.name: predicate for predicate, bits in found.why_not for one in engine.fleet.nodes.each(bits)}
    assert "free" in why["a"] and "cordoned" in why["t"] and "L4" in why["l"]


def test_the_status_has_the_figures_for_a_portal():
    front = FrontDesk(a10("a", 2, "a"), t4("t", 4, "b"), desk())
    for on in "aat":
        front.run(on)
    front.engine.put(waiting(desk(whenFull="wait", annotations={"earlier": "version"})))
    assert profile_status(front.engine.context(), "desk") == {
        "eligibleNodes": 2,
        "totalSeats": 6,
        "freeSeats": 3,
        "pods": 4,
        "pendingPods": 1,
        "queuedPods": 0,
        "fallbackPods": 1,
        "outdatedPods": 1,
        "tiers": [
            {"tier": 0, "gpu": "whole cards of A10", "totalSeats": 2, "freeSeats": 0},
            {"tier": 1, "gpu": "time slices of T4", "totalSeats": 4, "freeSeats": 3},
        ],
        "zones": [{"name": "a", "totalSeats": 2, "freeSeats": 0}, {"name": "b", "totalSeats": 4, "freeSeats": 3}],
    }


@pytest.mark.parametrize(
    ("pod", "more", "rule"),
    [
        pytest.param(waiting, [t4("t")], "pending-beside-seat", id="a fallback has come free"),
        pytest.param(waiting, [], "desktop-pending", id="all is full"),
        pytest.param(lambda: waiting(gpus=1), [t4("t")], "desktop-pending", id="it asked for its GPU itself"),
        pytest.param(lambda: waiting(nodeSelector={"a": "b"}), [t4("t")], "desktop-pending", id="its own rules"),
        pytest.param(waiting, [t4("t"), a10("b")], "desktop-pending", id="it is about to be placed"),
        pytest.param(waiting, [t4("t"), quota({f"requests.{SHARED}": "0"})], "desktop-pending", id="a quota"),
    ],
)
def test_audit_and_explain_name_a_pod_that_would_get_a_seat_anew(pod, more, rule):
    objects = [*FULL, desk(), pod(), *more]
    (found,) = as_json(objects, "audit")["findings"]
    assert (found["rule"], found["pods"]) == (rule, [{"namespace": "default", "name": "late", "node": None}])
    (explained,) = as_json(objects, "explain", "pod/late")["workloads"]
    beside = rule == "pending-beside-seat"
    assert ("pending-beside-seat" in rules(explained["findings"])) == beside
    context = engine_of(*objects).context()
    assert len(missed_seats(context, waiting_desktops(context.fleet))) == beside


def test_audit_says_why_a_desktop_is_pending():
    tried = as_json([*FULL, desk(), waiting()], "audit")["findings"][0]["details"]
    untried = as_json([*FULL, desk(), {**waiting(), "status": {}}], "audit")["findings"][0]["details"]
    assert untried == ["0/1 nodes are available: 1 Insufficient nvidia.com/gpu."]
    assert tried == [f"the scheduler says: {untried[0]}"]


def test_explain_quotes_the_scheduler_where_it_disagrees():
    pod = refused_by_scheduler(waiting(), "0/1 nodes are available: 1 node(s) failed a plugin of ours.")
    text = on_cluster([a10("a"), desk(), pod], "explain", "pod/late").out
    assert "The scheduler says: 0/1 nodes are available: 1 node(s) failed a plugin of ours." in text
    assert "1 of 1 node can take it by the rules that deskfit knows, but the scheduler has refused it" in text


@pytest.mark.parametrize("on", ["", "a"], ids=["pending", "running"])
def test_explain_names_a_pod_from_an_older_profile(on):
    objects = [*FULL, desk(gpu={"models": ["A10", "L4"]}), bound(waiting(), on)]
    assert "earlier version of profile desk [outdated-profile]" in on_cluster(objects, "explain", "pod/late").out


def test_a_desktop_on_a_fallback_is_no_fault():
    front = FrontDesk(*FULL, t4("t", 1), node("cpu", gpus=0), desk(fallback=A10_THEN_T4["fallback"] | {"cpu": True}))
    pods = [front.run("t", name="sliced"), front.run("cpu", name="plain")]
    objects = [*FULL, t4("t", 1), node("cpu", gpus=0), desk(fallback=A10_THEN_T4["fallback"] | {"cpu": True}), *pods]
    assert not as_json(objects, "audit")["findings"]
    assert "got fallback 2: no GPU" in on_cluster(objects, "explain", "pod/plain").out


@pytest.mark.parametrize(
    ("replicas", "number", "choices"),
    [(1, 1, [(0, False), (1, True)]), (3, 3, [(0, True), (0, False)])],
    ids=["it takes the fallback", "the first that finds nothing waits for the first tier"],
)
def test_explain_follows_the_choice(tmp_path, replicas, number, choices):
    manifest = write(tmp_path / "web.yaml", workload(replicas, 0, labels={LABEL: "desk"}))
    (found,) = as_json([*FULL, t4("t"), desk()], "explain", manifest)["workloads"]
    assert found["attempt"]["replica"] == number
    assert [(choice["nodes"], choice["taken"]) for choice in found["choices"]] == choices


def test_a_sleeping_desktop_is_explained_as_it_will_wake():
    asleep = workload(0, 0, kind="StatefulSet", labels={LABEL: "desk"})
    text = on_cluster([*FULL, t4("t"), desk(), asleep], "explain", "sts/desk").out
    assert "Its first replica, when it wakes: 1 of 2 nodes can take it" in text


def test_audit_names_a_node_that_offers_more_gpus_than_it_has_cards():
    stale = node("stale", gpus=10, labels=gfd("NVIDIA-A10", 23028, 1), taints=[GPU])
    (found,) = as_json([*FULL, stale], "audit")["findings"]
    assert (found["rule"], found["kind"], found["name"]) == ("gpu-labels-inconsistent", "Node", "stale")


@pytest.mark.parametrize(("least", "found"), [(1, ["budget-blocks-drain"]), (0, [])])
def test_audit_names_a_budget_that_blocks_every_drain(least, found):
    spec = {"minAvailable": least, "selector": {"matchLabels": {"app": "other"}}}
    budget = thing("PodDisruptionBudget", "keep", "policy/v1", "default", spec=spec)
    assert rules(as_json([*FULL, budget], "audit")["findings"]) == found


def test_a_cron_job_is_explained_from_a_snapshot(tmp_path):
    nightly = workload(1, 0, kind="CronJob", name="nightly", labels={LABEL: "desk"})
    snapshot = tmp_path / "snapshot.json"
    assert on_cluster([*FULL, desk(), nightly], "snapshot", "-o", snapshot).status == 0
    result = run("explain", "cj/nightly", "--cluster", snapshot)
    assert result.status == 0 and "CronJob default/nightly" in result.out and "Insufficient" in result.out
