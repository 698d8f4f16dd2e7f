"""Orders the reads and writes of the engine between the event loop and other threads.

The engine is written only on the event loop, in slices short enough for requests to pass between them. Code on the loop
may therefore read it at any time. A long read runs on the one worker thread, and writes are held back until it ends.
"""

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_WRITES = 200  # each holds one raw object, of about 30 KiB for a pod
_MOST_READERS = 16
_SHORTEST_SLICE, _LONGEST_SLICE = 0.0003, 0.02


class Busy(Exception):
    """Too many long reads are ahead of this one."""


class CacheLock:
    """Queues writes for the event loop, and runs long reads between them. Call `open` on the loop first."""

    def __init__(self) -> None:
        self._writes: deque[Callable[[], object]] = deque()
        self._due_since: float | None = None
        self._held = False
        self._readers = 0
        self._turn = asyncio.Lock()
        self._worker = ThreadPoolExecutor(max_workers=1, thread_name_prefix="worker")

    def open(self) -> None:
        self._loop = asyncio.get_running_loop()

    # From other threads

    def submit(self, write: Callable[[], object]) -> None:
        """Queues a write. Blocks while the queue is full, which in turn slows the API server's stream."""
        self._queue(write)
        if len(self._writes) >= _MOST_WRITES:
            self.flush()

    def flush(self) -> None:
        """Waits until every write queued so far has been applied."""
        applied = threading.Event()
        self._queue(applied.set)
        applied.wait()

    def fetch(self, read: Callable[[], T]) -> T:
        """Runs a long read that sees every write queued so far, and waits for its result."""
        return asyncio.run_coroutine_threadsafe(self.read(read), self._loop).result()

    # On the event loop

    async def write(self, write: Callable[[], T]) -> T:
        """Applies a write in its turn, and returns its result."""
        done: asyncio.Future[T] = self._loop.create_future()

        def apply() -> None:
            if not done.cancelled():
                try:
                    done.set_result(write())
                except Exception as error:
                    done.set_exception(error)

        self._queue(apply)
        return await done

    async def read(self, read: Callable[[], T], *, patience: float | None = None) -> T:
        """Runs a long read on the worker. With `patience`, raises Busy instead of waiting longer for its turn."""
        await self._wait_for_turn(patience)
        try:
            await self.write(lambda: None)  # or one long read after another would keep the view from changing
            job = self._loop.run_in_executor(self._worker, read)
        except BaseException:
            self._turn.release()
            raise
        self._held = True
        job.add_done_callback(self._resume)
        return await asyncio.shield(job)  # a thread cannot be cancelled, so neither can its hold

    async def _wait_for_turn(self, patience: float | None) -> None:
        if patience is not None and self._readers >= _MOST_READERS:
            raise Busy
        self._readers += 1
        try:
            async with asyncio.timeout(patience):
                await self._turn.acquire()
        except TimeoutError:
            raise Busy from None
        finally:
            self._readers -= 1

    def _resume(self, _job: object) -> None:
        self._held = False
        self._turn.release()
        self._wake()

    def _queue(self, write: Callable[[], object]) -> None:
        self._writes.append(write)
        self._wake()

    def _wake(self) -> None:
        if self._due_since is None and self._writes:
            self._due_since = perf_counter()
            self._loop.call_soon_threadsafe(self._drain)

    def _drain(self) -> None:
        now = perf_counter()
        waited = now - (self._due_since or now)
        self._due_since = None  # before the queue is looked at, so that no write is left without a wake-up
        if self._held:
            return
        # A busy loop comes round seldom. The slice grows with the wait, so that the view keeps up all the same.
        end = now + min(max(_SHORTEST_SLICE, waited / 2), _LONGEST_SLICE)
        while self._writes and now < end:
            try:
                self._writes.popleft()()
            except Exception:
                log.exception("a change could not be applied to the view")
            now = perf_counter()
        self._wake()
