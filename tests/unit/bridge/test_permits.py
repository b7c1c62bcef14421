import trio
from trio.testing import wait_all_tasks_blocked

from trioqueue.bridge.permits import Permits


def test_no_more_are_taken_than_there_are():
    permits = Permits(2)
    assert [permits.take_nowait() for _ in range(3)] == [True, True, False]
    permits.give()
    assert [permits.take_nowait() for _ in range(2)] == [True, False]


async def test_waiters_are_served_in_order_and_before_a_newcomer(nursery):
    permits, served = Permits(0), []

    async def wait(number):
        await permits.take()
        served.append(number)

    for number in range(3):
        nursery.start_soon(wait, number)
        await wait_all_tasks_blocked()
    for count in (1, 2, 3):
        permits.give()
        assert not permits.take_nowait()
        await wait_all_tasks_blocked()
        assert served == list(range(count))


async def test_a_waiter_that_timed_out_is_given_nothing(autojump_clock):
    permits = Permits(0)
    assert not await permits.take(5)
    permits.give()
    assert permits.free == 1


async def test_a_permit_given_to_a_waiter_that_is_being_cancelled_is_not_lost():
    permits = Permits(0)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(permits.take)
        await wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
        permits.give()
    assert permits.free == 1


async def test_a_waiter_that_polls_waits_on_past_its_timeout(autojump_clock):
    permits, polled_at = Permits(0), []

    def poll():
        polled_at.append(trio.current_time())
        if len(polled_at) == 3:
            permits.give()

    assert await permits.take(5, poll)
    assert (polled_at, permits.free) == ([5, 10, 15], 0)
