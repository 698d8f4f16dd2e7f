"""What every command puts out: exit statuses, errors, colour, progress and files."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from deskfit import InputError, Severity, Verdict
from deskfit.manifests.text import display_name
from deskfit.model.wording import printable, to_json

PASSED, FAILED, UNREADABLE = 0, 1, 2

_COLOURS = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_QUIET_SECONDS = 0.5
VERDICT_COLOURS = {Verdict.FITS: "green", Verdict.IMPOSSIBLE: "red", Verdict.UNKNOWN: "cyan"}
SEVERITY_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.NOTE: "cyan"}


def painter(stream: TextIO) -> Callable[[str, str], str]:
    """Returns a function that colours text by a colour's name, if the stream is a terminal."""
    if stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
        return lambda text, colour: f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
    return lambda text, _colour: text


def complain(message: str, level: str = "error") -> None:
    print(f"deskfit: {level}: {printable(message)}", file=sys.stderr)


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        complain(message, "warning")


def print_json(document: object, out: TextIO | None = None) -> None:
    print(to_json(document, indent=2), file=out)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a function to call with the amount done and the total. A bar shows only on a terminal, in long work."""
    if not sys.stderr.isatty():
        yield lambda _done, _total: None
        return
    shown_from = time.monotonic() + _QUIET_SECONDS
    bar = None
    with ExitStack() as stack:

        def advance(done: int, total: int | None = None) -> None:
            nonlocal bar
            if bar is None:
                if time.monotonic() < shown_from:
                    return
                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, redirect_stdout=False))
                bar.add_task(escape(printable(description)))
            bar.update(bar.task_ids[0], completed=done, total=total)

        yield advance


Paint = Callable[[str, str], str]


def check_output(path: Path, mark: str, source: Path | None = None) -> None:
    """Refuses to replace the command's input, or a file whose beginning lacks the `mark` of the command's own files."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return  # writing says what is wrong with it, if anything
    with path.open("rb") as file:
        beginning = file.read(2048)
    if source and os.path.exists(source) and path.samefile(source):
        raise InputError(display_name(path), None, "is the input too, and would be lost; name another file")
    if beginning and mark.encode() not in beginning.replace(b"\0", b""):
        raise InputError(display_name(path), None, "was not written by this command; remove it, or name another file")


def write_whole(path: Path, text: str, what: str = "") -> None:
    """Writes a file, and says so. It keeps the earlier file's mode, and a failure leaves that file as it was."""
    is_device = path.exists() and not path.is_file()
    target = Path(os.path.realpath(path))
    draft = path if is_device else target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with draft.open("w", encoding="ascii", newline="\n") as stream:
            if target.is_file():
                shutil.copymode(target, draft)
            stream.write(text)
        if not is_device:
            draft.replace(target)
    except OSError as error:
        raise InputError(display_name(path), None, f"cannot be written: {str(error.strerror).lower()}") from None
    finally:
        if not is_device and os.path.exists(draft):
            draft.unlink()
    print(printable(f"Wrote {what}{path}"), file=sys.stderr)
