"""What the jobs of a workload are like."""

import base64
import random
from dataclasses import dataclass
from functools import cached_property


class PlannedFailure(Exception):
    """Each system is set to retry it at once."""


@dataclass(frozen=True)
class Shape:
    kinds: int = 1
    queues: int = 1
    padding_bytes: int = 0
    # One job in this many fails on its first attempt.
    fail_every: int = 0
    wait: float = 0.0
    # None is trioqueue's default, and each peer's best.
    concurrency: int | None = None
    global_limit: int | None = None
    # trioqueue's only: "trio", "asyncio" or "def".
    runner: str = "trio"
    # trioqueue's only. None is its default.
    keep_completed: float | None = None

    @cached_property
    def padding(self):
        """The other args. Random, so that compression cannot make them small."""
        noise = random.Random(0).randbytes(self.padding_bytes * 3 // 4)
        return {"text": base64.b64encode(noise).decode()} if noise else {}

    @cached_property
    def routes(self):
        """Each kind's name and queue. Job `n` is of kind `n % kinds`."""
        return [(f"kind{n}", f"queue{n % self.queues}") for n in range(self.kinds)]

    @cached_property
    def queue_names(self):
        return sorted({queue for _, queue in self.routes})


PLAIN = Shape()
