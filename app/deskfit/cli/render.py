"""`deskfit render`: the Pod that each workload gets."""

import io
import sys
from collections.abc import Iterator
from typing import Annotated, NoReturn

import typer

from deskfit import CheckReport, RenderedWorkloads, Rendering, RenderReport
from deskfit.cli.formats import write_entry
from deskfit.cli.options import (
    ClusterOption,
    ContextOption,
    KubeconfigOption,
    LiveOption,
    NamespaceOption,
    PathsArgument,
    ProfilesOption,
    SettingsOption,
    ViewOptions,
)
from deskfit.cli.report import exit_status, position
from deskfit.cli.terminal import complain, painter
from deskfit.manifests.rewriting import to_yaml
from deskfit.model.fields import Json
from deskfit.model.wording import printable


def render(
    paths: PathsArgument,
    profiles: ProfilesOption = None,
    cluster: ClusterOption = None,
    live: LiveOption = False,
    kubeconfig: KubeconfigOption = None,
    context: ContextOption = None,
    namespace: NamespaceOption = None,
    settings: SettingsOption = None,
    diff: Annotated[bool, typer.Option("--diff", help="Show only what is injected.")] = False,
    workloads: Annotated[
        bool, typer.Option("--workloads", help="Print the input, with the injection written into its pod templates.")
    ] = False,
) -> None:
    """Print the Pod that each workload gets, as YAML.

    Findings go to standard error. The exit status is as for check.
    """
    options = ViewOptions.of(locals())
    options.check_stdin(paths)
    if diff and workloads:
        raise typer.BadParameter("cannot be used with --workloads; compare its output with diff", param_hint="--diff")
    opened = options.load()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # kubectl reads nothing else
    if workloads:
        rewritten = opened.render_workloads(paths, keep_going=True)
        sys.stdout.write(rewritten.text)
        _finish(rewritten)
    report = opened.render_all(paths, keep_going=True)
    printed: list[Json] = []
    for rendering in report:
        if rendering.pod is None:
            continue
        if diff:
            _print_changes(rendering)
        else:
            _print_pod(rendering, printed)
    _finish(report)


def _finish(report: CheckReport | RenderReport | RenderedWorkloads) -> NoReturn:
    for limit in report.warnings:
        complain(limit, "note")
    for entry in report.entries:
        if entry.findings:
            write_entry(entry, sys.stderr)
    for error in report.errors:
        complain(str(error))
    raise typer.Exit(exit_status(report))


def _comment(rendering: Rendering) -> str:
    return printable(f"# {rendering.title} ({position(rendering)})")


def _print_pod(rendering: Rendering, printed: list[Json]) -> None:
    """Prints a Pod after those of its claim templates that are not printed yet: kubectl create refuses a repeat."""
    prerequisites = [obj for obj in rendering.prerequisites if obj not in printed]
    printed += prerequisites
    for obj in (*prerequisites, rendering.pod):
        print("---", _comment(rendering), to_yaml(obj), sep="\n", end="")


def _print_changes(rendering: Rendering) -> None:
    paint = painter(sys.stdout)
    lines = [line for obj in rendering.prerequisites for line in (*_marked("+", obj, ""), "  ---")]
    lines += _changes(rendering.before, rendering.pod)
    print(paint(_comment(rendering) + ("" if lines else ": nothing is injected"), "bold"))
    for line in lines:
        print(line if line[0] == " " else paint(line, "green" if line[0] == "+" else "red"))


def _changes(old: object, new: object, indent: str = "") -> Iterator[str]:
    """Yields the changed lines, under the keys that lead to them. Injection only appends to lists."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in old if key not in new):
            yield from _marked("-", {key: old[key]}, indent)
        for key, value in new.items():
            if old.get(key) == value:
                continue
            if old.get(key) and isinstance(value, dict | list):
                yield f"  {indent}{to_yaml({key: []}).rstrip().removesuffix(' []')}"
                yield from _changes(old[key], value, indent if isinstance(value, list) else f"{indent}  ")
            else:
                yield from _marked("-", {key: old[key]}, indent) if old.get(key) else ()
                yield from _marked("+", {key: value}, indent)
    elif isinstance(old, list) and isinstance(new, list):
        for index, item in enumerate(new):
            if index >= len(old) or (item not in old and not isinstance(item, dict)):
                yield from _marked("+", [item], indent)
            elif item not in old:
                name = item.get("name")
                yield f"  {indent}{to_yaml([{'name': name}]).rstrip() if name else f'- # item {index + 1}'}"
                yield from _changes(old[index], item, f"{indent}  ")


def _marked(sign: str, value: object, indent: str) -> Iterator[str]:
    return (f"{sign} {indent}{line}" for line in to_yaml(value).splitlines())
