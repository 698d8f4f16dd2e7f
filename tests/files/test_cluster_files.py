"""Cluster files, profiles and settings fill an engine, or are refused with their line."""

import json
import tracemalloc

import pytest
import yaml

from deskfit.engine.engine import Engine
from deskfit.manifests import text
from deskfit.manifests.load import load_cluster, load_profiles, load_settings
from deskfit.manifests.reading import ClusterFile
from deskfit.manifests.snapshot import trim
from deskfit.manifests.text import InputError
from tests.support.cluster import cpu_node, pod
from tests.support.files import EXAMPLES, SPREAD, write

PROFILE = (
    "apiVersion: deskfit.io/v1alpha1\nkind: DesktopProfile\nmetadata: {name: desk}\nspec:\n  gpu:\n    models: [T4]\n"
)


def loaded(path):
    engine = Engine()
    load_cluster(engine, path)
    return engine


def refusal(action, *arguments):
    with pytest.raises(InputError) as raised:
        action(*arguments)
    return raised.value


def busy_cluster(pods):
    def running(index):
        made = pod(f"p{index}", "studio", nodeName="n1", securityContext={"runAsUser": 1})
        made["spec"]["containers"][0] |= {
            "args": ["設計", "two\n\nlines"],
            "env": [{"name": "A", "value": "b" * 200}],
            "resources": {"requests": {"cpu": f"{index + 1}m"}},
        }
        made["metadata"]["labels"]["env"] = "prod"
        refused = [{"type": "PodResizePending", "reason": "Infeasible"}] * (index % 2)
        made["status"] = {
            "conditions": [{"type": "Ready"}, *refused],
            "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1m"}}}],
        }
        return made

    return {"apiVersion": "v1", "items": [cpu_node("n1"), *map(running, range(pods))], "kind": "List"}


PRINTERS = {
    "kubectl's YAML": lambda listing: yaml.dump(listing, Dumper=yaml.CSafeDumper, allow_unicode=True),
    "YAML documents": lambda listing: yaml.dump_all(listing["items"], Dumper=yaml.CSafeDumper),
    "kubectl's JSON": lambda listing: json.dumps(listing, indent=4, ensure_ascii=False),
    "the API server's JSON": lambda listing: json.dumps(listing, separators=(",", ":")),
}


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a file of some kilobytes take the path of one of gigabytes."""
    monkeypatch.setattr(text, "CHUNK", 3001)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_a_streamed_file_gives_the_same_cluster(tmp_path, small_chunks, printer, encoding):
    listing = busy_cluster(200)
    path = write(tmp_path / "cluster", printer(listing).replace("\n", "\r\n").encode(encoding))
    assert [trim(found.obj) for found in ClusterFile(path).documents()] == list(map(trim, listing["items"]))


@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
def test_a_fault_far_into_a_streamed_file_has_its_line(tmp_path, small_chunks, printer):
    printed = printer(busy_cluster(200)).replace("190m", "lots")
    error = refusal(loaded, write(tmp_path / "cluster", printed))
    assert "is not a quantity" in error.cause
    assert error.line == printed.count("\n", 0, printed.index("lots")) + 1


@pytest.mark.parametrize("form", PRINTERS)
def test_a_large_file_is_never_held_as_objects(tmp_path, small_chunks, form):
    """JSON is held as text, and YAML not at all."""
    path = write(tmp_path / "cluster", PRINTERS[form](busy_cluster(1000)))
    tracemalloc.start()
    try:
        assert sum(1 for _ in ClusterFile(path).documents()) == 1001
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size * (1.5 if "JSON" in form else 0.33)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("form", "cause"), [("JSON", "ends too early"), ("YAML", "cut off")])
def test_a_file_that_was_cut_off_is_not_taken_for_a_smaller_cluster(tmp_path, small_chunks, form, cause):
    printed = PRINTERS[f"kubectl's {form}"](busy_cluster(50))
    cut = printed[: printed.rindex("\n- " if form == "YAML" else ",\n        {")]
    assert cause in refusal(loaded, write(tmp_path / "cluster", cut)).cause


def test_the_kinds_in_a_file_count_as_listed(tmp_path):
    no_claims = {"apiVersion": "v1", "kind": "PersistentVolumeClaimList", "items": []}
    engine = loaded(write(tmp_path / "cluster", [cpu_node("n1"), no_claims, yaml.safe_load(PROFILE)]))
    assert engine.blind is None
    assert engine.fleet.listed == {"Node", "PersistentVolumeClaim", "DesktopProfile"}
    assert list(engine.profiles) == ["desk"]


def test_pools_alone_are_a_cluster_of_their_least_nodes():
    engine = loaded(EXAMPLES / "pool.yaml")
    assert len(list(engine.names("Node"))) == sum(pool.min_nodes for pool in engine.fleet.pools.values()) > 0


@pytest.mark.parametrize("content", ["", "kind: List\nitems: []\n", SPREAD], ids=["empty", "empty List", "a manifest"])
def test_a_file_with_no_node_is_not_an_empty_cluster(tmp_path, content):
    assert "holds no Node" in refusal(loaded, write(tmp_path / "cluster", content)).cause


BAD_PROFILES = {
    "a misspelt field": (PROFILE + "    minMemroy: 8Gi\n", 7, "minMemroy"),
    "a repeated key": (PROFILE + "    models: [L4]\n", 7, "duplicate key"),
    "more memory than the card has": (PROFILE + "    minMemory: 48Gi\n", 7, "T4"),
    "two of one name": (f"{PROFILE}---\n{PROFILE.replace('T4', 'L4')}", 10, "a different DesktopProfile desk"),
    "no profile": (SPREAD, None, "holds no DesktopProfile"),
}


@pytest.mark.parametrize(("content", "line", "cause"), BAD_PROFILES.values(), ids=BAD_PROFILES)
def test_a_bad_profile_is_refused_with_its_line(tmp_path, content, line, cause):
    error = refusal(load_profiles, Engine(), [write(tmp_path / "desk.yaml", content)])
    assert cause in error.cause
    assert error.line == line


BAD_SETTINGS = {
    "an unknown setting": ("mode: warn\nmodes: warn\n", 2, "is not a setting"),
    "an unknown rule": ("rules:\n  too-few: note\n", 2, "is not a rule id"),
    "a wrong mode": ("\nmode: off\n", 2, "enforce"),
    "a repeated key": ("mode: warn\nmode: audit\n", 2, "duplicate key"),
    "a list": ("- mode: warn\n", 1, "expected a mapping"),
    "a JSON list": ('[{"mode": "warn"}]', 1, "expected a mapping"),
    "two documents": ("mode: warn\n---\nmode: audit\n", 3, "second"),
    "the gpu section": ("gpu:\n  nonsense: 1\n", 2, "gpu.nonsense"),
}


@pytest.mark.parametrize(("content", "line", "cause"), BAD_SETTINGS.values(), ids=BAD_SETTINGS)
def test_bad_settings_are_refused_with_their_line(tmp_path, content, line, cause):
    error = refusal(load_settings, write(tmp_path / "settings.yaml", content))
    assert cause in error.cause
    assert error.line == line


@pytest.mark.parametrize("content", ["", "# nothing\n", "{}", "---\nmode:\n"])
def test_empty_settings_are_the_defaults(tmp_path, content):
    assert load_settings(write(tmp_path / "settings.yaml", content)).mode == "enforce"
