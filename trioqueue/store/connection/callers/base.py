"""What the sessions over other libraries' connections share."""

import functools
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from trioqueue.model.errors import UsageError
from trioqueue.store.connection.sessions import Params, Rows


class SavepointSession(ABC):
    """Speaks to the server directly, so the library's own idea of its transaction is untouched."""

    @abstractmethod
    async def execute(self, sql: str, params: Params = None) -> Rows: ...

    @abstractmethod
    async def commits_each_statement(self) -> bool:
        """Whether no transaction is open, and the driver would not open one."""

    @asynccontextmanager
    async def atomic(self) -> AsyncIterator[None]:
        is_ours = await self.commits_each_statement()
        try:
            if is_ours:
                await self.execute("begin")
            async with self._savepoint():
                yield
        except BaseException:
            if is_ours:
                await self._undo("rollback")
            raise
        if is_ours:
            await self.execute("commit")

    @asynccontextmanager
    async def _savepoint(self) -> AsyncIterator[None]:
        await self.execute("savepoint trioqueue")
        try:
            yield
            # Fails if the block hid an error, where COMMIT would roll back in silence.
            await self.execute("release savepoint trioqueue")
        except BaseException:
            await self._undo("rollback to savepoint trioqueue", "release savepoint trioqueue")
            raise

    async def _undo(self, *statements: str) -> None:
        # These fail only once the transaction is lost, and the first error says why.
        with suppress(Exception):
            for statement in statements:
                await self.execute(statement)


@functools.lru_cache(maxsize=256)
def with_dollars(sql: str) -> str:
    """From `%s` placeholders to PostgreSQL's own."""
    numbers = itertools.count(1)
    return re.sub("%[s%]", lambda match: "%" if match[0] == "%%" else f"${next(numbers)}", sql)


def check_is_postgresql(vendor: str) -> None:
    if vendor != "postgresql":
        raise UsageError(
            f"conn leads to {vendor}; pass a connection to the PostgreSQL database that holds "
            "the jobs"
        )
