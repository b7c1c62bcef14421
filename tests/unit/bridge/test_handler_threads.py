"""Threads are woken one at a time, which must hold up neither a call nor its result."""

import threading

import trio
from hypothesis import given
from hypothesis import strategies as st

from trioqueue.bridge.threads import ThreadCall, Threads


@given(st.lists(st.lists(st.booleans(), min_size=1, max_size=8), max_size=4))
async def test_every_call_starts_and_each_quick_one_returns_while_others_block(rounds):
    threads, gate, started = Threads(), threading.Event(), trio.Semaphore(0)
    token = trio.lowlevel.current_trio_token()

    def block():
        token.run_sync_soon(started.release)
        gate.wait()

    with trio.fail_after(30):
        async with trio.open_nursery() as blocked:

            async def call(function):
                await threads.run(ThreadCall(function))

            for blocks in rounds:
                async with trio.open_nursery() as quick:
                    for does_block in blocks:
                        (blocked if does_block else quick).start_soon(
                            call, block if does_block else int
                        )
                for _ in range(sum(blocks)):
                    await started.acquire()
            assert len(blocked.child_tasks) == sum(map(sum, rounds))
            gate.set()
    threads.close()
