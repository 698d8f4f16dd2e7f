"""`deskfit label-nodes`: marks nodes whose GPUs are hot, busy or out of memory, for profiles that avoid them."""

import logging
import re
import signal
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from deskfit.cli.serve import parse_duration
from deskfit.cli.terminal import UNREADABLE, complain
from deskfit.controllers.labeller import NODE_LABELS, LabelChange, Labeller, LoadSettings
from deskfit.controllers.prometheus import Prometheus, PrometheusError
from deskfit.kube.client import Api, runs_in_cluster
from deskfit.logs import log_as_json
from deskfit.model.wording import counted

log = logging.getLogger(__name__)

_ENDINGS = (signal.SIGTERM, signal.SIGINT)
_LABEL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_MATCHER = re.compile(rf'({_LABEL_NAME.pattern})=([^"\\\n]*)')


def _duration(meaning: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="DURATION", parser=_positive_duration, help=meaning)
    return option


def _positive_duration(text: str) -> timedelta:
    if not (duration := parse_duration(text)):
        raise typer.BadParameter("must be longer than 0")
    return duration


def label_nodes(
    prometheus: Annotated[str, typer.Option(metavar="URL", help="The Prometheus that scrapes the DCGM exporter.")],
    once: Annotated[bool, typer.Option("--once", help="Make one pass, and leave the labels.")] = False,
    hot: Annotated[
        float, typer.Option(metavar="CELSIUS", min=1, max=200, help="Of a node's hottest GPU.")
    ] = LoadSettings.hot,
    busy: Annotated[
        float, typer.Option(metavar="PERCENT", min=1, max=100, help="The mean utilisation of a node's GPUs.")
    ] = LoadSettings.busy,
    memory_full: Annotated[
        float, typer.Option(metavar="PERCENT", min=1, max=100, help="Memory used on a node's fullest GPU.")
    ] = LoadSettings.memory_full,
    hysteresis: Annotated[
        float, typer.Option(metavar="POINTS", min=0, help="A label goes this far below its threshold.")
    ] = LoadSettings.hysteresis,
    window: Annotated[timedelta, _duration("Values are averaged over this time.")] = "5m",  # type: ignore[assignment]
    max_age: Annotated[timedelta, _duration("Older data counts as missing.")] = "2m",  # type: ignore[assignment]
    interval: Annotated[timedelta, _duration("The time between passes.")] = "30s",  # type: ignore[assignment]
    node_label: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The metrics' label that holds the node's name.", show_default=" or ".join(NODE_LABELS)
        ),
    ] = None,
    match: Annotated[
        list[str] | None, typer.Option(metavar="LABEL=VALUE", help="Use only the series with this label; repeatable.")
    ] = None,
    token_file: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="A bearer token for Prometheus.")
    ] = None,
    ca_file: Annotated[
        Path | None, typer.Option(metavar="FILE", exists=True, dir_okay=False, help="The CA of Prometheus.")
    ] = None,
    kubeconfig: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The cluster to label. In a Pod, the default is its own.")
    ] = None,
    context: Annotated[str | None, typer.Option(metavar="NAME", help="A context of the kubeconfig.")] = None,
) -> None:
    """Label nodes whose GPUs are hot, busy or out of memory."""
    if node_label is not None and not _LABEL_NAME.fullmatch(node_label):
        raise typer.BadParameter(f"{node_label!r} is not the name of a Prometheus label", param_hint="--node-label")
    if not all(hysteresis < threshold for threshold in (hot, busy, memory_full)):
        raise typer.BadParameter("must be less than every threshold", param_hint="--hysteresis")
    settings = LoadSettings(
        hot=hot,
        busy=busy,
        memory_full=memory_full,
        hysteresis=hysteresis,
        window=window,
        max_age=max_age,
        node_labels=(node_label,) if node_label else NODE_LABELS,
        matchers=tuple(map(_matcher, match or ())),
    )
    try:
        source = Prometheus(prometheus, token_file=token_file, ca_file=ca_file)
        in_cluster = runs_in_cluster() and not (kubeconfig or context)
        api = Api.in_cluster() if in_cluster else Api.from_kubeconfig(kubeconfig, context)
        if once:
            _one_pass(Labeller(api, source, settings, _print_change))
        else:
            _until_stopped(Labeller(api, source, settings, _log_change), interval)
    except PrometheusError as error:
        complain(str(error))
        raise typer.Exit(UNREADABLE) from None


def _matcher(text: str) -> str:
    if not (found := _MATCHER.fullmatch(text)):
        raise typer.BadParameter(f"{text!r} is not LABEL=VALUE, without quotes", param_hint="--match")
    return f'{found[1]}="{found[2]}"'


def _one_pass(labeller: Labeller) -> None:
    try:
        readings = labeller.read()
    except PrometheusError:
        labeller.apply({})
        raise
    labeller.apply(readings)
    if problem := labeller.problem_with(readings):
        complain(problem, "warning")
    else:
        print(f"Read the load of {counted(len(set().union(*readings.values())), 'node')}.")


def _until_stopped(labeller: Labeller, interval: timedelta) -> None:
    log_as_json()
    for ending in _ENDINGS:
        signal.signal(ending, signal.default_int_handler)  # so that it need not wait for a slow Prometheus
    try:
        log.info("labelling nodes")
        labeller.run(interval.total_seconds())
    except KeyboardInterrupt:
        labeller.apply({}, "stopping")
    log.info("stopped")


def _print_change(change: LabelChange) -> None:
    print(f"node/{change.node}: {'added' if change.added else 'removed'} {change.label} ({change.why})")


def _log_change(change: LabelChange) -> None:
    fields = {"node": change.node, "label": change.label, "why": change.why}
    log.info("added a label" if change.added else "removed a label", extra={"fields": fields})
