import asyncio
import gc
import weakref

import pytest

from deskfit.webhook import garbage


class Ring:
    def __init__(self):
        self.next = self


@pytest.fixture(autouse=True)
def restored_thresholds():
    thresholds = gc.get_threshold()
    yield
    gc.set_threshold(*thresholds)


def test_a_cycle_that_outlives_the_small_steps_goes_in_the_full_collection(monkeypatch):
    monkeypatch.setattr(garbage, "_STEP_SECONDS", 0)
    monkeypatch.setattr(garbage, "_STEPS_PER_FULL_COLLECTION", 10)

    async def steps(count):
        for _ in range(count):
            await asyncio.sleep(0)

    async def scenario():
        collecting = asyncio.create_task(garbage.collect_in_small_steps())
        kept = Ring()
        young, old = weakref.ref(Ring()), weakref.ref(kept)
        await steps(3)
        del kept
        await steps(3)
        assert young() is None and old() is not None
        await steps(10)
        assert old() is None
        collecting.cancel()

    asyncio.run(scenario())
