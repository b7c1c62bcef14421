"""Runs a batch through its middleware and hooks, under whichever loop the producer has."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import copy_context

from trioqueue.model.errors import PluginError
from trioqueue.model.options import Inserted
from trioqueue.plugins.base import InsertBatch
from trioqueue.plugins.stack import NO_MANAGER, Stack, check_misuse, finish_hook, is_skip
from trioqueue.plugins.validate import Method


async def run_insert(
    batch: InsertBatch,
    middleware: Sequence[Method],
    stacks: Sequence[Stack],
    store: Callable[[], Awaitable[list[Inserted]]],
) -> tuple[Inserted, ...]:
    """`stacks` holds each job's hooks. If this raises, the caller rolls the insert back."""
    if not middleware:
        await _call_hooks("insert_begin", batch.params, stacks)
        results = batch.results = tuple(await store())
        await _call_hooks("insert_end", results, stacks)
        return results

    outermost, manager = middleware[0], NO_MANAGER
    entered = False
    inner_error = None
    try:
        manager = outermost.function(batch)
        async with manager:
            entered = True
            try:
                return await run_insert(batch, middleware[1:], stacks, store)
            except BaseException as error:
                inner_error = error
                raise
    except BaseException as error:
        if error is not inner_error:
            check_misuse(outermost, error, manager)
        if entered or not is_skip(error):
            raise
        batch.results = tuple(Inserted(0, skipped=True) for _ in batch.params)
        return batch.results
    # The middleware suppressed an error. Nothing was stored, so the insert must still fail.
    if isinstance(inner_error, Exception):
        raise inner_error
    raise PluginError(f"{outermost.name} cut the insert short, so nothing was inserted")


async def _call_hooks(point: str, values: Sequence[object], stacks: Sequence[Stack]) -> None:
    for value, stack in zip(values, stacks, strict=True):
        for hook in stack[point]:
            context = copy_context()
            if (answer := context.run(hook.function, value)) is not None:
                await finish_hook(context, answer)
