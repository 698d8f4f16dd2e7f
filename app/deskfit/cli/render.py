"""`deskfit render`: the Pod that each workload gets."""

import io
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from deskfit.cli import view as shared
from deskfit.cli.formats.text import write_entry
from deskfit.cli.inputs import mistakes, nothing_found, read_inputs, report_invalid
from deskfit.cli.report import Entry, Policy, Report, locate
from deskfit.cli.terminal import complain, painter, printable
from deskfit.model.fields import InvalidObject, identity
from deskfit.model.findings import Severity
from deskfit.model.workloads import is_workload
from deskfit.sources.files.document import Document
from deskfit.sources.files.yaml_writer import to_yaml


def render(
    paths: shared.PathsArgument,
    profiles: shared.ProfilesOption = None,
    cluster: shared.ClusterOption = None,
    live: shared.LiveOption = False,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
    namespace: shared.NamespaceOption = None,
    settings: shared.SettingsOption = None,
    diff: Annotated[bool, typer.Option("--diff", help="Show only what is injected.")] = False,
) -> None:
    """Print the Pod that each workload gets, as YAML.

    Findings go to standard error. The exit status is as for check.
    """
    options = shared.ViewOptions.of(locals())
    options.check_stdin(paths)
    view, report = options.open(), Report(Policy())
    documents = [document for document in read_inputs(view, paths, report) if is_workload(document.obj)]
    if not documents and not report.errors:
        report.errors.append(nothing_found(paths))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # kubectl reads nothing else
    for document in documents:
        try:
            _print_pod(view, document, report, diff=diff)
        except InvalidObject as problem:
            report_invalid(view, report, document, problem)
    for entry in report.entries:
        write_entry(entry, sys.stderr)
    for error in report.errors:
        complain(str(error))
    raise typer.Exit(report.status)


def _print_pod(view: shared.View, document: Document, report: Report, *, diff: bool) -> None:
    before, pod, findings = view.engine.render(document.obj, view.namespace)
    title = f"{document.obj['kind']} {'/'.join(identity(document.obj, view.namespace))}"
    if remarks := locate(document, [*mistakes(view, document), *findings]):
        report.entries.append(Entry(title, document.file, document.first_line, remarks))
    if any(finding.severity is Severity.ERROR for finding in findings):
        return  # the webhook would refuse it, so there is no Pod
    comment = printable(f"# {title} ({document.file}:{document.first_line})")
    if not diff:
        print("---", comment, to_yaml(pod), sep="\n", end="")
        return
    paint = painter(sys.stdout)
    lines = list(_changes(before, pod))
    print(paint(comment if lines else f"{comment}: nothing is injected", "bold"))
    for line in lines:
        print(line if line[0] == " " else paint(line, "green" if line[0] == "+" else "red"))


def _changes(old: object, new: object, indent: str = "") -> Iterator[str]:
    """The added lines, under the keys that lead to them. Injection removes nothing, and only appends to lists."""
    if isinstance(old, dict) and isinstance(new, dict):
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
