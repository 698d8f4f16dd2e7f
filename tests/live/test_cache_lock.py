import asyncio
import threading
import time

import pytest

from deskfit.kube.cache_lock import Busy, CacheLock


def run(scenario):
    async def main():
        lock = CacheLock()
        lock.open()
        await asyncio.wait_for(scenario(lock), 60)

    asyncio.run(main())


async def occupy(lock):
    """Starts a long read, and returns its task and the event that ends it."""
    began, release = threading.Event(), threading.Event()
    task = asyncio.create_task(lock.read(lambda: (began.set(), release.wait(60))))
    await asyncio.to_thread(began.wait)
    return task, release


def test_writes_from_threads_are_applied_on_the_loop_in_order():
    async def scenario(lock):
        applied = []

        def produce():
            for number in range(2000):
                lock.submit(lambda number=number: applied.append((number, threading.get_ident())))
            lock.flush()

        await asyncio.to_thread(produce)
        assert applied == [(number, threading.get_ident()) for number in range(2000)]

    run(scenario)


def test_a_long_read_holds_writes_back_but_not_the_loop_and_the_next_read_sees_them():
    async def scenario(lock):
        applied = []
        first, release = await occupy(lock)
        second = asyncio.create_task(lock.read(lambda: list(applied)))
        await asyncio.to_thread(lock.submit, lambda: applied.append("node"))
        for _ in range(50):
            await asyncio.sleep(0)
        assert applied == []
        release.set()
        await first
        assert await second == ["node"]

    run(scenario)


def test_a_cancelled_request_still_holds_writes_back_until_its_thread_ends():
    async def scenario(lock):
        task, release = await occupy(lock)
        task.cancel()
        write = asyncio.create_task(lock.write(release.is_set))
        for _ in range(50):
            await asyncio.sleep(0)
        release.set()
        assert await write is True

    run(scenario)


def test_a_producer_cannot_run_far_ahead_of_the_loop():
    async def scenario(lock):
        applied, leads = [], []

        def produce():
            for number in range(5000):
                lock.submit(lambda: (time.sleep(0), applied.append(None)))
                leads.append(number - len(applied))

        await asyncio.to_thread(produce)
        assert max(leads) <= 200

    run(scenario)


def test_other_work_runs_between_the_writes_of_a_backlog():
    async def scenario(lock):
        applied = []
        for _ in range(100):
            lock.submit(lambda: (time.sleep(0.001), applied.append(None)))
        while not applied:
            await asyncio.sleep(0)
        assert len(applied) < 100

    run(scenario)


def test_a_failing_write_or_read_stops_nothing():
    async def scenario(lock):
        lock.submit(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await lock.write(lambda: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            await lock.read(lambda: 1 / 0)
        assert (await lock.write(lambda: 1), await lock.read(lambda: 2)) == (1, 2)

    run(scenario)


def test_a_read_that_would_wait_too_long_or_behind_too_many_is_turned_away():
    async def scenario(lock):
        task, release = await occupy(lock)
        with pytest.raises(Busy):
            await lock.read(int, patience=0.01)
        queued = [asyncio.create_task(lock.read(int, patience=60)) for _ in range(20)]
        await asyncio.sleep(0)
        release.set()
        results = await asyncio.gather(task, *queued, return_exceptions=True)
        assert [type(result) for result in results[1:]] == [int] * 16 + [Busy] * 4

    run(scenario)
