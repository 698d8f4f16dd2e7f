"""One JSON object a line. An exception is logged by type and place, since its text could quote a Pod's body."""

import logging
import sys
import threading
import traceback
from datetime import UTC, datetime
from pathlib import PurePath

from deskfit.model.wording import to_json

_FRAMES = 12


class JsonFormatter(logging.Formatter):
    """A record's further fields come from `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):
            entry |= {"error": type(error).__name__, "stack": stack(error)}
        return to_json(entry)  # lines quote users' text, and end up in terminals and CI logs


def stack(error: BaseException) -> list[str]:
    """The innermost frames, outermost first."""
    frames = list(traceback.walk_tb(error.__traceback__))[-_FRAMES:]
    return [f"{'/'.join(PurePath(frame.f_code.co_filename).parts[-2:])}:{line}" for frame, line in frames]


def log_as_json() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("deskfit").setLevel(logging.INFO)
    threading.excepthook = _log_thread_failure
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False


def _log_thread_failure(failure: threading.ExceptHookArgs) -> None:
    name = failure.thread.name if failure.thread else "?"
    logging.getLogger(__name__).error("the thread %s has ended", name, exc_info=failure.exc_value)
