"""The entry point. It imports only the command that was called, and no error leaves it as a traceback."""

import atexit
import gc
import io
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from deskfit import __version__
from deskfit.cli.terminal import UNREADABLE, complain
from deskfit.sources.files.errors import InputError

# Each is a function of that name in the module of that name.
COMMANDS = (
    "check",
    "render",
    "snapshot",
    "explain",
    "capacity",
    "audit",
    "serve",
    "certs",
)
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


def build_app(arguments: list[str]) -> typer.Typer:
    called = arguments[0] if arguments else None
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=called not in COMMANDS,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    app.callback()(_root)
    for name in [called] if called in COMMANDS else () if called == "--version" else COMMANDS:
        app.command(name)(getattr(import_module(f"deskfit.cli.{name}"), name))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Always ends in SystemExit."""
    if arguments is None:
        arguments = sys.argv[1:]
        if arguments[:1] != ["serve"]:
            _tune_for_a_short_run()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        try:
            _run(arguments)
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


def _tune_for_a_short_run() -> None:
    # Imports make many objects and no garbage, and at exit the operating system frees them faster than Python does.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    # numpy would start a thread for each core, for linear algebra that deskfit never does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would read the metadata of every installed package, in search of plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")


def _run(arguments: list[str]) -> None:
    name = "kubectl-deskfit" if Path(sys.argv[0]).stem == "kubectl-deskfit" else "deskfit"
    app = build_app(arguments)
    try:
        app(arguments, prog_name=name)
    except SystemExit as end:
        # typer gives a closed pipe status 1, which here means that errors were found.
        if isinstance(end.__context__, BrokenPipeError):
            raise end.__context__ from None
        raise


def _explain(error: Exception) -> str:
    from deskfit.sources.api import ApiError

    if isinstance(error, InputError | ApiError | OSError):
        return str(error)
    if os.environ.get("DESKFIT_DEBUG"):
        raise error
    return f"internal error: {type(error).__name__}: {error} (DESKFIT_DEBUG=1 shows where)"


def _drop_output() -> None:
    """Python flushes standard output once more as it exits, and would print that failure too."""
    if (original := sys.__stdout__) and original is sys.stdout:
        os.dup2(os.open(os.devnull, os.O_WRONLY), original.fileno())
