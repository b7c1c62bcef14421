"""What child processes do in more than one workload."""

import time
from types import ModuleType

from benchmarks.child import Parent

BATCH = 1000


async def install(system: ModuleType, url: str, parent: Parent) -> None:
    await system.install(url)


async def insert_in_batches(system: ModuleType, url: str, parent: Parent, jobs: int) -> float:
    """Returns the seconds taken, building and encoding the args included."""
    async with system.producers(url, 1) as [producer]:
        start = time.perf_counter()
        for first in range(0, jobs, BATCH):
            await producer.insert_many(range(first, min(first + BATCH, jobs)))
        return time.perf_counter() - start
