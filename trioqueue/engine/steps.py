"""`job.step`: runs a function once for a job, however many attempts that takes."""

import inspect
from collections.abc import Callable
from typing import Any, Protocol

from trioqueue.model.checks import check_text
from trioqueue.model.errors import InvalidJob, UsageError
from trioqueue.model.job import Job
from trioqueue.model.steps import result_codec


class StepStore(Protocol):
    async def load_steps(self, job: Job[Any]) -> dict[str, str]:
        """By name, the results that earlier attempts stored."""

    async def save_step(self, job: Job[Any], name: str, result: str) -> None: ...


class Steps:
    """The steps of one attempt."""

    def __init__(self, store: StepStore, max_bytes: int) -> None:
        self._store = store
        self._max_bytes = max_bytes
        self._stored: dict[str, str] | None = None
        self._begun: set[str] = set()

    async def run(self, job: Job[Any], name: str, function: Callable[..., Any], *args: Any) -> Any:
        check_text(name, "a step's name", UsageError)
        if not callable(function):
            raise UsageError(
                f"pass step {name!r} a function and its arguments, not what it returns"
            )
        if name in self._begun:
            raise UsageError(
                f"step {name!r} was already used in this attempt; give each step its own name, "
                'such as f"page {number}"'
            )
        self._begun.add(name)
        try:
            return await self._run(job, name, function, args)
        except InvalidJob as error:
            self._begun.remove(name)
            raise InvalidJob(f"in step {name!r}: {error}") from error
        except BaseException:
            self._begun.remove(name)  # so that the handler may try a failed step again
            raise

    async def _run(
        self, job: Job[Any], name: str, function: Callable[..., Any], args: tuple[Any, ...]
    ) -> Any:
        codec = result_codec(function, name)
        if self._stored is None:
            self._stored = await self._store.load_steps(job)
        if name in self._stored:
            return codec.decode(self._stored[name])
        result = function(*args)
        if inspect.isawaitable(result):
            result = await result
        await self._store.save_step(job, name, codec.encode(result, self._max_bytes).decode())
        return result
