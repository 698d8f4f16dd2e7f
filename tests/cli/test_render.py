"""`render` prints the Pod that each workload gets."""

from tests.support.cluster import deployment, pod
from tests.support.files import EXAMPLES, ON_FLEET, SPREAD, objects, run

PROFILE = {
    "apiVersion": "deskfit.io/v1alpha1",
    "kind": "DesktopProfile",
    "metadata": {"name": "desk"},
    "spec": {"gpu": {"models": ["L4"]}},
}


def render(manifests, *options):
    return run("render", "-", *options, stdin=[PROFILE, *manifests])


def test_each_workload_gives_one_pod_and_only_labelled_ones_are_injected():
    result = render([deployment("one", "studio", "desk", replicas=3), {"kind": "Service"}, pod("two", "studio")])
    one, two = objects(result.out)
    assert (result.status, one["kind"], two["kind"]) == (0, "Pod", "Pod")
    assert int(one["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]) == 1
    assert "NVIDIA-L4" in str(one["spec"]["affinity"])
    assert "affinity" not in two["spec"]


def test_rendering_a_rendered_pod_changes_nothing():
    first = run("render", EXAMPLES / "good/desktop.yaml", *ON_FLEET).out
    assert objects(run("render", "-", *ON_FLEET, stdin=first).out) == objects(first) != []


def test_the_api_server_accepts_what_is_rendered(plane):
    rendered = run("render", EXAMPLES / "good", *ON_FLEET).out
    created = plane.kubectl("create", "--dry-run=server", "-f", "-", stdin=rendered)
    assert len(created.stdout.splitlines()) == len(objects(rendered))


def test_diff_shows_only_what_is_injected():
    own = {"key": "own", "operator": "Exists"}
    manifest = pod("one", "studio", "desk", tolerations=[own])
    manifest["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    out = render([manifest, pod("two", "studio")], "--diff").out
    assert "\n  spec:\n    containers:\n    - name: main\n+     resources:\n" in out
    assert "\n    tolerations:\n+   - key: nvidia.com/gpu\n" in out
    assert not any(word in out for word in ("hunter2", "image", "key: own"))
    assert out.endswith(": nothing is injected\n")


def test_a_pod_that_would_be_refused_is_left_out_with_status_1():
    result = render([pod("one", "studio", "missing"), pod("two", "studio", "desk")])
    assert (result.status, [found["metadata"]["name"] for found in objects(result.out)]) == (1, ["two"])
    assert "[unknown-profile]" in result.err


def test_broken_input_is_status_2_and_the_rest_is_rendered():
    result = run("render", "-", stdin=SPREAD.replace('"2"', "lots") + "---\n" + SPREAD)
    assert (result.status, len(objects(result.out))) == (2, 1)
    assert "<stdin>:30: " in result.err


def test_no_workload_is_status_2():
    assert render([]).status == 2
