"""The chart's alerts and dashboard, against a real Prometheus that scrapes a real deskfit."""

import json
import re
import time

import pytest

from testbed import Server, chart, wait_for
from testbed.prometheus import Prometheus, exporter
from tests.support.cluster import deployment, pod, profile
from tests.support.webhook import GPU, ask, gpu_node, metric, write

JOB = {"job": "deskfit", "namespace": chart.NAMESPACE}
DAY = 86400
BUCKET = 'deskfit_request_duration_seconds_bucket{path="/mutate", le="%s"}'
# For each alert: series, each with its value when all is well, and under the fault. Counters were 0 a minute ago.
FAULTS = {
    "DeskfitDown": {"up{}": (1, 0)},
    "DeskfitViewStale": {"deskfit_view_age_seconds{}": (200, 400)},
    "DeskfitKindUnreadable": {'deskfit_view_unreadable{kind="Pod"}': (0, 1)},
    "DeskfitCertificateExpiring": {
        "deskfit_certificate_expiry_timestamp_seconds{}": (time.time() + 8 * DAY, time.time() + 6 * DAY)
    },
    "DeskfitInternalErrors": {'deskfit_errors_total{cause="internal"}': (0, 1)},
    "DeskfitKeepsFailing": {
        'deskfit_errors_total{cause="watch"}': (0, 1),
        'deskfit_errors_total{cause="bad-request"}': (9, 9),
    },
    "DeskfitSlow": {BUCKET % 1: (999, 900), BUCKET % 5: (1000, 1000), BUCKET % "+Inf": (1000, 1000)},
    "DeskfitDesktopsPending": {'deskfit_profile_pending_pods{profile="a"}': (0, 1)},
    "DeskfitQueueNotServed": {'deskfit_profile_queued_pods{profile="a"}': (2, 2), "deskfit_reseat_active{}": (1, 0)},
    "DeskfitReseatFailing": {"deskfit_reseat_saved_pods{}": (0, 1)},
    "DeskfitDesktopsOnFallback": {'deskfit_profile_fallback_pods{profile="a"}': (0, 1)},
    "DeskfitProfileFull": {
        'deskfit_profile_free_seats{profile="a"}': (0, 0),
        'deskfit_profile_seats{profile="a"}': (0, 4),
    },
    "DeskfitSeatsLow": {
        'deskfit_profile_free_seats{profile="b"}': (10, 9),
        'deskfit_profile_seats{profile="b"}': (100, 100),
    },
}


def made_up_install(fault, now):
    """The samples of a deskfit with this one fault, or none, in a namespace that is named for it."""
    for alert, series in FAULTS.items():
        for written, (healthy, faulty) in series.items():
            name, labels = written[:-1].split("{")
            labelled = f'{name}{{job="deskfit",namespace="{fault}",{labels}}}'
            yield f"{labelled} 0 {(now - 60) * 1000}"
            yield f"{labelled} {faulty if alert == fault else healthy} {now * 1000}"


@pytest.fixture(scope="module")
def now():
    return int(time.time())


@pytest.fixture(scope="module")
def manifests():
    return chart.render({"alerts": {"enabled": True}, "dashboard": {"enabled": True}})


@pytest.fixture(scope="module")
def rules(manifests):
    (manifest,) = [each for each in manifests if each["kind"] == "PrometheusRule"]
    (group,) = manifest["spec"]["groups"]
    return group["rules"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Zone a is full. The one card of zone b is free, but too small for the profile large."""
    folder = tmp_path_factory.mktemp("inputs")
    containers = [{"name": "main", "resources": {"limits": {GPU: 1}}}]
    running = [pod(name, "studio", "large", nodeName="a", containers=containers) for name in ("one", "two")]
    waiting = pod("three", "studio", "large", containers=containers, nodeSelector={"kubernetes.io/hostname": "a"})
    nodes = gpu_node("a", "L40S", "a", gpus=2), gpu_node("b", "T4", "b", gpus=1)
    profiles = profile("large", gpu={"minMemory": "24Gi"}), profile("any", gpu={"minMemory": "8Gi"})
    cluster = write(folder / "cluster.yaml", *nodes, *running, waiting)
    with Server("--cluster", cluster, "--profiles", write(folder / "profiles.yaml", *profiles)) as running:
        wait_for(lambda: metric(running, "profile_seats", profile="any"), "the seats to be counted")
        yield running


@pytest.fixture(scope="module")
def prometheus(server, rules, now, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    rule_file = write(folder / "rules.yaml", {"groups": [{"name": "deskfit", "rules": rules}]})
    targets = [{"targets": [f"127.0.0.1:{server.port}"], "labels": JOB}]
    real = {"job_name": "real", "scheme": "https", "tls_config": {"ca_file": str(server.ca)}, "static_configs": targets}
    with exporter() as made_up:
        made_up.pages = {fault: list(made_up_install(fault, now)) for fault in ("none", *FAULTS)}
        with Prometheus(folder, [real, made_up.scrape_config | {"honor_labels": True}], [rule_file]) as running:
            yield running


def test_each_profiles_seats_and_desktops_are_metrics(server):
    names = ("seats", "free_seats", "pods", "pending_pods", "fallback_pods", "outdated_pods", "eligible_nodes")
    assert [metric(server, f"profile_{name}", profile="large") for name in names] == [2, 0, 3, 1, 0, 3, 1]
    assert [metric(server, "profile_zone_free_seats", profile="any", zone=zone) for zone in "ab"] == [0, 1]


def test_prometheus_loads_the_rules_and_sees_the_full_profile(prometheus):
    def raised():
        alerts = prometheus.query("ALERTS")
        return {(each["metric"]["alertname"], each["metric"].get("profile")) for each in alerts}

    wait_for(lambda: raised() == {("DeskfitProfileFull", "large"), ("DeskfitDesktopsPending", "large")}, "the alerts")
    (group,) = prometheus.http.get("/api/v1/rules").json()["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}


def test_every_query_of_the_dashboard_has_an_answer(manifests, server, prometheus):
    (text,) = [each["data"]["deskfit.json"] for each in manifests if "deskfit.json" in each.get("data", {})]
    dashboard = json.loads(text)
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        queries.append(f"count by ({label}) ({series}) unless count(vector(0))")  # empty without the label

    def has_an_answer(query):
        ask(server, "/validate", deployment("cad", "studio", "large", replicas=9))
        query = (
            query.replace('job=~"$job"', f'namespace="{chart.NAMESPACE}"')
            .replace("$profile", ".+")
            .replace("$__rate_interval", "1m")
        )
        return any(series["value"][1] != "NaN" for series in prometheus.query(query))

    assert len(queries) > 10
    for query in queries:
        wait_for(lambda query=query: has_an_answer(query), query, timeout=30)


@pytest.mark.parametrize("fault", ["none", *FAULTS])
def test_each_alerts_condition_holds_under_its_fault_alone(prometheus, rules, now, fault):
    wait_for(lambda: prometheus.query('up{namespace="none"}', at=now), "the made-up samples")
    holding = [
        rule["alert"] for rule in rules if prometheus.query(rule["expr"].replace(chart.NAMESPACE, fault), at=now)
    ]
    assert holding == ([] if fault == "none" else [fault])


def test_the_alerts_and_their_metrics_are_those_that_are_documented(rules):
    page = (chart.ROOT / "docs" / "monitoring.md").read_text()
    assert {rule["alert"] for rule in rules} == set(re.findall(r"`(Deskfit\w+)`", page)) == FAULTS.keys()
    named = {name for rule in rules for name in re.findall(r"deskfit_(\w+?)(?:_bucket)?\{", rule["expr"])}
    assert named and [name for name in named if f"`{name}`" not in page] == []
