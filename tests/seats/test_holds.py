"""How long a Pod that was just admitted holds its seat, and that nobody can make that costly."""

import gc

import jsonpatch
import pytest

from deskfit.admission import mutate as mutation
from deskfit.admission.assumed_pods import HOLD_ANNOTATION, HOLD_SECONDS, MOST_HOLDS, AssumedKey
from deskfit.scheduler.filtering import FilterResults
from deskfit.solver.budget import FULL_STEPS, QUICK_STEPS, OutOfBudget, StepBudget
from tests.support.engine import GPU, HOSTNAME, apart, profile, quota, running, thing
from tests.support.seats import SHARED, FrontDesk, a10, desk, gpu_of, refused_by_scheduler, t4


@pytest.fixture
def front():
    return FrontDesk(a10("a"), t4("t"), desk())


@pytest.fixture
def filterings(monkeypatch):
    """One entry for each pass of a pod through the filters."""
    passes, original = [], FilterResults.__init__

    def counting(self, *arguments):
        passes.append(None)
        original(self, *arguments)

    monkeypatch.setattr(FilterResults, "__init__", counting)
    return passes


def test_a_hold_lapses_after_a_few_seconds(front):
    front.admit()
    front.now += HOLD_SECONDS - 0.1
    assert front.next_gpu() == SHARED
    front.now += 0.2
    assert front.next_gpu() == GPU


@pytest.mark.parametrize("options", [{}, {"owner": "web"}], ids=["name", "generateName"])
def test_a_hold_lapses_when_the_watch_shows_the_pod(options):
    front = FrontDesk(a10("a", 2), t4("t"), desk())
    front.run("a", **options)
    assert front.next_gpu() == GPU


def test_a_sibling_from_another_replica_ends_no_hold(front):
    front.admit(owner="web")
    theirs = FrontDesk(t4("t"), desk()).admit(owner="web")
    theirs["metadata"]["annotations"][HOLD_ANNOTATION] = "another"
    front.engine.put(theirs)
    assert len(front.engine.holds) == 1


def test_news_of_a_namesake_ends_no_hold(front):
    old = front.run("a", name="cad-0")
    front.admit(name="cad-0")
    front.engine.put(old)
    front.engine.remove("Pod", "default", "cad-0")
    assert front.next_gpu() == SHARED


def test_a_dry_run_holds_nothing(front):
    assert [front.next_gpu() for _ in range(3)] == [GPU] * 3


def test_a_retry_does_not_compete_with_its_first_attempt(front):
    assert front.burst(3, name="mine") == [GPU] * 3


def test_a_pod_that_a_quota_will_refuse_holds_nothing():
    front = FrontDesk(a10("a"), t4("t"), desk(), quota({"pods": "0"}))
    front.admit()
    assert not len(front.engine.holds)


def test_nothing_is_held_or_marked_where_no_profile_has_a_choice():
    front = FrontDesk(a10("a"), profile("desk", gpu={}))
    assert HOLD_ANNOTATION not in front.admit(owner="web")["metadata"]["annotations"]
    assert not len(front.engine.holds)


def test_a_namespace_whose_pods_never_come_keeps_nobody_else_from_a_seat(front):
    front.admit(namespace="noisy")
    front.now += HOLD_SECONDS
    front.admit(namespace="noisy")
    assert (front.next_gpu(namespace="noisy"), front.next_gpu(namespace="quiet")) == (SHARED, GPU)


def test_holds_are_bounded_and_freed():
    front = FrontDesk(a10("a"), t4("t"), desk(), profile("plain", gpu={}))
    for number in range(MOST_HOLDS + 50):
        front.review(front.pod("plain", namespace=f"tenant-{number}"))
    assert len(front.engine.holds) == MOST_HOLDS
    front.now += HOLD_SECONDS
    assert front.next_gpu() == GPU and not len(front.engine.holds)


def test_a_hold_keeps_little_of_a_large_pod(front):
    front.admit(affinity=apart("a", "b", namespaces=[f"namespace-{number}" for number in range(8000)]))
    (hold,) = front.engine.holds.against(AssumedKey("default", "next"), front.now).holds
    assert len(repr(hold)) < 2000 and front.next_gpu() == SHARED


def test_comparing_a_pod_of_many_rules_with_many_others_is_too_much_for_the_event_loop():
    front = FrontDesk(*(a10(f"a{n}", 8) for n in range(60)), t4("t"), desk())
    front.burst(50)
    many = front.pod(affinity=apart(*[HOSTNAME] * 100))
    with pytest.raises(OutOfBudget):
        front.review(many, budget=StepBudget(QUICK_STEPS, impatient=True))


def pending(number, **spec):
    return running(f"waiting-{number}", "", tolerations=[{"operator": "Exists"}], **spec)


def test_with_seats_to_spare_no_other_pod_is_looked_at(filterings):
    front = FrontDesk(*(a10(f"a{n}") for n in range(30)), t4("t"), desk(), *map(pending, range(10)))
    assert front.burst(10) == [GPU] * 10 and len(filterings) == 10


def test_any_number_of_stuck_pods_costs_a_few_passes(front, filterings):
    for number in range(500):
        front.engine.put(refused_by_scheduler(pending(number, nodeSelector={"disk": str(number)})))
    assert front.review(front.pod(), budget=StepBudget(QUICK_STEPS, impatient=True)).allowed
    assert len(filterings) < 20


def test_many_new_pods_are_read_once_off_the_event_loop_and_forgotten_with_their_records(front, filterings):
    for number in range(100):
        front.engine.put(pending(number, nodeSelector={"disk": str(number)}))
    with pytest.raises(OutOfBudget):
        front.review(front.pod(), budget=StepBudget(QUICK_STEPS, impatient=True))
    assert not len(front.engine.holds)
    front.review(front.pod(), budget=StepBudget(FULL_STEPS), dryRun=True)
    assert gpu_of(front.admit()) == GPU and len(filterings) < 110
    for number in range(100):
        front.engine.remove("Pod", "default", f"waiting-{number}")
    gc.collect()
    assert not front.engine.holds.examined


@pytest.mark.parametrize(("when_full", "expected"), [("wait", [GPU, SHARED]), ("deny", [GPU, None])])
def test_two_reviews_at_once_do_not_both_get_the_last_seat(when_full, expected, monkeypatch):
    """The second review runs whole while the first is choosing, as one on the loop does beside one on the worker."""
    front = FrontDesk(a10("a"), *([t4("t")] if when_full == "wait" else []), desk(whenFull=when_full))
    choose, given = mutation.choose, []

    def review():
        decision = front.review(pod := front.pod())
        given.append(gpu_of(jsonpatch.apply_patch(pod, decision.patch)) if decision.allowed else None)

    def interrupted(*arguments, **options):
        monkeypatch.setattr(mutation, "choose", choose)
        chosen = choose(*arguments, **options)
        review()
        return chosen

    monkeypatch.setattr(mutation, "choose", interrupted)
    review()
    assert given == expected
    assert len(front.engine.holds) == len([one for one in expected if one])


@pytest.mark.parametrize("pools", [50, 200, 1000])
def test_a_small_budget_never_makes_a_pod_look_malformed(pools):
    declared = {"allocatable": {GPU: 1}, "maxNodes": 2}
    many = [
        thing("DesktopPool", f"p{n}", "deskfit.io/v1alpha1", spec=declared | {"labels": {"pool": f"p{n}"}})
        for n in range(pools)
    ]
    front = FrontDesk(a10("a"), t4("t"), desk(), *many)
    assert front.review(front.pod(), budget=StepBudget(QUICK_STEPS)).allowed
    assert len(front.engine.holds) == 1
