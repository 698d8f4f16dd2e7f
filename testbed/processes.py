"""Child processes that log to a file and die with their parent, even when it is killed."""

import os
import random
import socket
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from testbed.waiting import wait_for

# prctl(PR_SET_PDEATHSIG, SIGKILL) survives exec. The parent may have died before the call, hence the second look.
_DIE_WITH_PARENT = """
import ctypes, os, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, 9)
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""

# Linux sends that signal when the *thread* that forked ends, so one thread that lasts starts every child.
_spawner = ThreadPoolExecutor(max_workers=1, thread_name_prefix="spawner")
_chance = random.SystemRandom()  # not the shared generator, which tests seed alike in every process
_ports_given: set[int] = set()


def free_port() -> int:
    """A loopback port below the ephemeral range, so that no outgoing connection takes it during a restart."""
    while True:
        port = _chance.randrange(15000, 32000)
        if port in _ports_given:
            continue
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        _ports_given.add(port)
        return port


class Process:
    """A started program."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.name = Path(command[0]).name
        self._log = log
        wrapped = [sys.executable, "-ISc", _DIE_WITH_PARENT, str(os.getpid()), *map(str, command)]
        with log.open("ab") as output:
            self._child = _spawner.submit(
                subprocess.Popen,
                wrapped,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,  # Ctrl-C reaches the parent alone, which then stops things in order
            ).result()
        self.pid = self._child.pid

    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], object]) -> None:
        """Wait for `ready`, and show the end of the log if the program exits or never gets there."""

        def alive_and_ready() -> object:
            if self._child.poll() is not None:
                raise RuntimeError(f"{self.name} exited with {self._child.returncode}:\n{self.output()[-4000:]}")
            return ready()

        try:
            wait_for(alive_and_ready, f"{self.name} to be ready", timeout=180)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.output()[-4000:]}") from None

    def wait(self) -> int:
        """Wait until it ends by itself, and give its exit status."""
        return self._child.wait(timeout=180)

    def terminate(self) -> int:
        """Send SIGTERM, as a kubelet would, and return the exit status."""
        self._child.terminate()
        return self._child.wait(timeout=90)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
