"""Runs a batch through its middleware and hooks, under whichever loop the producer has."""

from collections.abc import Awaitable, Callable, Sequence

from trioqueue.model.errors import PluginError
from trioqueue.model.options import Inserted
from trioqueue.plugins.base import InsertBatch
from trioqueue.plugins.stack import NO_MANAGER, Stack, call_hook, skipped_or_raise
from trioqueue.plugins.validate import Method


async def run_insert(
    batch: InsertBatch,
    middleware: Sequence[Method],
    stacks: Sequence[Stack],
    store: Callable[[], Awaitable[list[Inserted]]],
) -> tuple[Inserted, ...]:
    """`stacks` holds each job's hooks. The caller undoes everything if this raises."""
    if not middleware:
        for params, stack in zip(batch.params, stacks, strict=True):
            for hook in stack["insert_begin"]:
                await call_hook(hook, params)
        results = batch.results = tuple(await store())
        for result, stack in zip(results, stacks, strict=True):
            for hook in stack["insert_end"]:
                await call_hook(hook, result)
        return results

    outermost, manager = middleware[0], NO_MANAGER
    entered = False
    try:
        manager = outermost.function(batch)
        async with manager:
            entered = True
            try:
                return await run_insert(batch, middleware[1:], stacks, store)
            except BaseException as error:
                suppressed = error
                raise
    except BaseException as error:
        if entered or not skipped_or_raise(outermost, error, manager):
            raise
        batch.results = tuple(Inserted(0, skipped=True) for _ in batch.params)
        return batch.results
    # A producer must never believe in a job that was not stored.
    if isinstance(suppressed, Exception):
        raise suppressed
    raise PluginError(f"{outermost.name} cut the insert short, so nothing was inserted")
