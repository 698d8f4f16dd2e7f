"""`deskfit explain`: why a pod gets no node, or where it would go."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from deskfit.cli import view as shared
from deskfit.cli.inputs import mistakes, nothing_found, read_inputs
from deskfit.cli.insight import explanations
from deskfit.cli.insight.options import Format, FormatOption, namespace_option, open_cluster, print_json, unchecked_line
from deskfit.cli.insight.targets import Finder, parse_target
from deskfit.cli.report import Policy, Report
from deskfit.cli.terminal import PASSED, UNREADABLE, complain, painter
from deskfit.engine.insight.explanation import Explanation, explain_manifest
from deskfit.model.fields import InvalidObject
from deskfit.model.workloads import is_workload
from deskfit.sources.files.errors import InputError


def explain(
    target: Annotated[
        str,
        typer.Argument(metavar="TARGET", help="pod/NAME, deployment/NAME and the like; or a file, a folder or -."),
    ],
    profiles: shared.ProfilesOption = None,
    cluster: shared.ClusterOption = None,
    live: shared.LiveOption = False,
    kubeconfig: shared.KubeconfigOption = None,
    context: shared.ContextOption = None,
    namespace: Annotated[str | None, namespace_option("The namespace of the target.")] = None,
    settings: shared.SettingsOption = None,
    output_format: FormatOption = Format.TEXT,
) -> None:
    """Say why a pod gets no node, or where it would go.

    The exit status is 0 whatever the verdict, and 2 if the target or the cluster could not be read.
    """
    options = shared.ViewOptions.of(locals())
    options.check_stdin([Path(target)])
    errors: list[InputError] = []
    if named := None if os.path.exists(target) else parse_target(target):
        finder = Finder(namespace or "default", named)
        view = open_cluster(options, finder.watch)
        found = [finder.explain(view)]
    elif target != "-" and not os.path.lexists(target):
        raise InputError(target, None, "does not exist; an object of the cluster is written as pod/NAME or deploy/NAME")
    else:
        view = open_cluster(options)
        found, errors = _explain_files(view, Path(target))
    for error in errors:
        complain(str(error))
    unchecked = view.engine.unchecked()
    if output_format is Format.JSON:
        print_json({"workloads": list(map(explanations.to_json, found)), "unchecked": unchecked})
    elif found:
        paint = painter(sys.stdout)
        print(*("\n".join(explanations.lines(one, paint)) for one in found), sep="\n\n")
        if unchecked:
            print("\n" + paint(unchecked_line(unchecked), "dim"))
    raise typer.Exit(UNREADABLE if errors else PASSED)


def _explain_files(view: shared.View, path: Path) -> tuple[list[Explanation], list[InputError]]:
    report, found = Report(Policy()), []
    for document in read_inputs(view, [path], report):
        try:
            if is_workload(document.obj):
                one = explain_manifest(view.engine, document.obj, view.namespace)
                findings = (*mistakes(view, document), *one.judgement.findings)
                found.append(replace(one, judgement=replace(one.judgement, findings=findings)))
        except InvalidObject as problem:
            report.errors.append(document.error(problem))
    return found, report.errors or ([] if found else [nothing_found([path])])
