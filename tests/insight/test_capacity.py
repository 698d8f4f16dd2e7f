"""What counts as a seat, and what a failure leaves."""

import pytest

from deskfit.reports.capacity import NodeSurvey, count_seats
from deskfit.reports.status import profile_status
from tests.support.engine import GPU, ZONE, engine_of, l4, node, quota, running, thing
from tests.support.insight import as_json, card, desktop, on_cluster, whole_card

FLEET = [card("a1", "a", 4), card("a2", "a", 2), card("b1", "b", 1), card("c1", "c", 3), node("cpu", "c", 0)]
PLAIN = whole_card()
APART = whole_card(ha={"level": "zone", "groupBy": "profile"})
BALANCED = whole_card(ha={"level": "zone", "mode": "balanced", "groupBy": "profile"})
NEAR = whole_card(near=[{"matchLabels": {"app": "other"}, "level": "zone", "mode": "required"}])
ELSEWHERE = whole_card(namespaceSelector={"matchLabels": {"team": "cad"}})


def counted(objects, namespace=None):
    engine = engine_of(*objects)
    found = count_seats(engine.context(), NodeSurvey(engine.context()), "cad", namespace)
    if namespace is None:
        status = profile_status(engine.context(), "cad")
        assert (status["eligibleNodes"], status["freeSeats"]) == (found.eligible_nodes, found.free)
    return found


@pytest.mark.parametrize(
    ("others", "namespace", "seats", "note"),
    [
        pytest.param([PLAIN], None, (10, 10), None, id="empty"),
        pytest.param([PLAIN, running("x", "a1", 3)], None, (7, 10), None, id="another pod takes free seats only"),
        pytest.param(
            [PLAIN, running("x", "a1", owner=("DaemonSet", "x"))], None, (9, 9), None, id="a DaemonSet takes both"
        ),
        pytest.param([PLAIN, card("d1", "d", cordoned=True)], None, (10, 10), "cordoned", id="cordon"),
        pytest.param([PLAIN, card("d1", "d", taints=["lab"])], None, (10, 10), None, id="taint"),
        pytest.param([whole_card(resources={"requests": {"cpu": 8}})], None, (7, 7), None, id="cpu runs out first"),
        pytest.param([whole_card(ha={"level": "zone"})], None, (10, 10), "at most 3 replicas", id="HA by workload"),
        pytest.param(
            [whole_card(ha={"level": "zone", "mode": "balanced"}), card("nowhere")], None, (10, 10), None,
            id="balanced needs the label",
        ),
        pytest.param([APART], None, (3, 3), "holds a namespace to 3", id="HA by profile"),
        pytest.param([APART, desktop("d", "a1", APART)], "default", (2, 3), "to 2", id="with its desktops"),
        pytest.param([APART, desktop("d", "a1", APART)], "lab", (3, 3), "to 3", id="with another's desktops"),
        pytest.param([BALANCED], None, (5, 5), "to 5", id="balanced"),
        pytest.param([BALANCED, desktop("d", "b1", BALANCED)], "default", (4, 5), "to 4", id="balanced, begun"),
        pytest.param([NEAR, running("x", "c1", 0)], "default", (3, 3), None, id="near"),
        pytest.param([NEAR], None, (10, 10), "near rule", id="near needs a namespace"),
        pytest.param([NEAR], "default", (0, 0), "matches app In [other]", id="near nothing"),
        pytest.param(
            [PLAIN, quota({f"requests.{GPU}": "4"}), running("x", "b1")], "default", (3, 4), "quota team", id="quota"
        ),
        pytest.param([ELSEWHERE, thing("Namespace", "lab")], "lab", (0, 0), "may not use", id="not allowed"),
        pytest.param([ELSEWHERE], None, (10, 10), None, id="allowed somewhere"),
        pytest.param([whole_card(runtimeClassName="kata")], None, (0, 0), "RuntimeClass kata", id="no class"),
    ],
)  # fmt: skip
def test_free_and_total_seats(others, namespace, seats, note):
    found = counted([*FLEET, *others], namespace)
    assert (found.free, found.total) == seats
    assert note in " ".join(found.notes) if note else not found.notes


def test_zones_and_models_each_add_up():
    found = counted([*FLEET, PLAIN, card("big", gpus=2, labels=l4("46068", "NVIDIA-L40S")), running("x", "a2")])
    assert list(found.zones) == [("a", 2, 6, 5), ("b", 1, 1, 1), ("c", 1, 3, 3), (None, 1, 2, 2)]
    assert list(found.models) == [("NVIDIA-L4", 4, 10, 9), ("NVIDIA-L40S", 1, 2, 2)]


@pytest.mark.parametrize(
    ("others", "worst_node", "worst_zone"),
    [
        pytest.param([PLAIN, desktop("d", "a1", PLAIN)], ("a1", 6, 6, 1), ("a", 4, 4, 1), id="the largest"),
        pytest.param([PLAIN, running("x", "a1", 4)], ("c1", 7, 3, 0), ("c", 7, 3, 0), id="not what others hold"),
        pytest.param([APART], ("c1", 2, 2, 0), ("a", 2, 2, 0), id="the only node of its zone"),
        pytest.param([BALANCED], ("c1", 3, 3, 0), ("a", 3, 3, 0), id="a lost zone leaves the spread"),
        pytest.param([NEAR, running("x", "cpu", 0)], ("cpu", 0, 0, 0), ("c", 0, 0, 0), id="the near target's node"),
        pytest.param(
            [PLAIN, quota({"pods": "1"}), desktop("d", "a1", PLAIN)], ("a1", 1, 1, 1), ("a", 1, 1, 1),
            id="lost desktops give their quota back",
        ),
    ],
)  # fmt: skip
def test_the_worst_losses(others, worst_node, worst_zone):
    found = counted([*FLEET, *others], "default")
    assert (found.worst_node, found.worst_zone) == ((*worst_node, 0), (*worst_zone, 0))


@pytest.mark.parametrize("of", [PLAIN, APART, BALANCED], ids=["no HA", "required", "balanced"])
def test_a_loss_leaves_what_a_fleet_without_those_nodes_has(of):
    pods = [desktop("d", "a2", of), running("x", "c1")]
    found = counted([*FLEET, of, *pods], "default")
    for loss, key in ((found.worst_node, "kubernetes.io/hostname"), (found.worst_zone, ZONE)):
        rest = [one for one in FLEET if one["metadata"]["labels"][key] != loss.name]
        after = counted([*rest, of, *pods], "default")
        assert (loss.total, loss.free) == (after.total, after.free)


def test_text_and_json_give_the_figures():
    cluster = [*FLEET, PLAIN, whole_card("other"), desktop("d", "a1", PLAIN)]
    text = " ".join(on_cluster(cluster, "capacity").out.split())
    assert "cad: 9 of 10 seats free; 1 running" in text
    assert "zone a 2 6 5" in text
    assert "after losing node a1 6 6 1 desktop displaced" in text
    [found] = as_json(cluster, "capacity", "cad")["profiles"]
    assert found["worstZone"] == {"name": "a", "total": 4, "free": 4, "displaced": 1, "stranded": 0}
    assert found["models"] == [{"name": "NVIDIA-L4", "nodes": 4, "total": 10, "free": 9}]


@pytest.mark.parametrize(
    ("profiles", "arguments", "words"),
    [
        pytest.param([], ["--html", "page.html"], "no DesktopProfile", id="a page with no profiles"),
        pytest.param([PLAIN], ["cda"], "there are cad", id="unknown profile"),
        pytest.param([PLAIN], ["--html", "absent/page.html"], "cannot be written", id="unwritable page"),
        pytest.param([PLAIN], ["--html", "-"], "name of a file", id="page on standard output"),
        pytest.param([PLAIN, thing("Namespace", "lab")], ["-n", "lba"], "no namespace lba", id="unknown namespace"),
    ],
)
def test_a_bad_call_is_status_2(profiles, arguments, words):
    result = on_cluster([*FLEET, *profiles], "capacity", *arguments)
    assert (result.status, result.out) == (2, "")
    assert words in result.err
