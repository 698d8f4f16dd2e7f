"""The entry point. No error leaves it as a traceback."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from deskfit import InputError, __version__
from deskfit.cli import audit, capacity, certs, check, explain, init, label_nodes, plan, render, reseat, serve, snapshot
from deskfit.cli.terminal import UNREADABLE, complain
from deskfit.kube.client import ApiError
from deskfit.model.wording import printable

COMMANDS: dict[str, Callable[..., None]] = {
    "init": init.init,
    "check": check.check,
    "render": render.render,
    "snapshot": snapshot.snapshot,
    "explain": explain.explain,
    "capacity": capacity.capacity,
    "plan": plan.plan,
    "audit": audit.audit,
    "serve": serve.serve,
    "reseat": reseat.reseat,
    "certs": certs.certs,
    "label-nodes": label_nodes.label_nodes,
}
_INTERRUPTED = 130
_BROKEN_PIPE = 141


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"deskfit {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Place GPU desktops on Kubernetes, and reject workloads that can never be placed."""


class _Commands(TyperGroup):
    """Escapes usage errors. They quote arguments, which a hook or a glob may have taken from users' file names."""

    def make_context(self, *args: Any, **kwargs: Any) -> Any:
        with _printable_usage_errors():
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: Any) -> Any:
        with _printable_usage_errors():
            return super().invoke(ctx)


@contextmanager
def _printable_usage_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # typer exports no base class of them.
        if isinstance(message := getattr(error, "message", None), str):
            vars(error)["message"] = "\n".join(map(printable, message.split("\n")))
        raise


def build_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Commands,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_root)
    for name, command in COMMANDS.items():
        app.command(name)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Runs the command line. Always ends in SystemExit."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            _run(sys.argv[1:] if arguments is None else arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        _drop_output()
        sys.exit(_BROKEN_PIPE)
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        complain(_explain(error))
        if isinstance(error, OSError):
            _drop_output()
        sys.exit(UNREADABLE)


def _run(arguments: list[str]) -> None:
    name = "kubectl-deskfit" if Path(sys.argv[0]).stem == "kubectl-deskfit" else "deskfit"
    app = build_app()
    try:
        app(arguments, prog_name=name)
    except SystemExit as end:
        # typer gives a closed pipe status 1, which here means that errors were found.
        if isinstance(end.__context__, BrokenPipeError):
            raise end.__context__ from None
        raise


def _explain(error: Exception) -> str:
    if isinstance(error, InputError | ApiError | OSError):
        return str(error)
    if os.environ.get("DESKFIT_DEBUG"):
        raise error
    return f"internal error: {type(error).__name__}: {error} (DESKFIT_DEBUG=1 shows where)"


def _drop_output() -> None:
    """Sends standard output to the null device, or Python's last flush at exit would print the failure again."""
    if (original := sys.__stdout__) and original is sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), original.fileno())
