"""How a worker runs suspects: among other jobs, in order and within limits."""

import threading
import time

import pytest
import trio

from support.apps import Work, finish, finish_all, reaches, until
from support.deaths import die_holding, run_sql
from trioqueue import Insert, Queue, Rate


async def suspects(app, jobs, deaths=1, after=600, **options):
    """Each death was long after their start, so they count as suspects for as long as a test."""
    async with app.connect():
        inserted = await app.insert_many(jobs, **options)
        for _ in range(deaths):
            await die_holding(app, [each.id for each in inserted], after=after)
    return inserted


class Gate:
    """Holds the jobs whose `n` is 1 until it opens, and notes what each start found running."""

    def __init__(self, app):
        self.running, self.company, self.opened = set(), {}, trio.Event()
        app.handler(Work)(self.work)

    async def work(self, job):
        self.company[job.id] = set(self.running)
        self.running.add(job.id)
        if job.args.n == 1:
            await self.opened.wait()
        self.running.remove(job.id)

    async def holds(self, count):
        await until(lambda: len(self.running) == count)


async def as_if_no_process_became_steady(app):
    await run_sql(app, "update {schema}.suspect set since = now() - interval '1 day'")


async def test_after_one_death_all_its_jobs_run_together_again(app):
    gate, inserted = Gate(app), await suspects(app, [Work(1)] * 30)
    async with app.running(signals=False):
        await gate.holds(30)
        gate.opened.set()
        await finish_all(app, inserted)


async def test_after_two_deaths_half_run_together_and_other_jobs_go_on(app):
    gate, inserted = Gate(app), await suspects(app, [Work(1)] * 10, deaths=2)
    async with app.running(signals=False):
        await gate.holds(5)
        await finish_all(app, await app.insert_many([Work()] * 300))
        assert len(gate.running) == 5
        gate.opened.set()
        await finish_all(app, inserted)
    ids = {each.id for each in inserted}
    assert max(len(gate.company[id] & ids) for id in ids) == 4


async def test_suspects_that_have_outlasted_their_crashes_keep_none_waiting(app):
    gate, inserted = Gate(app), await suspects(app, [Work(1)] * 4, deaths=2, after=0)
    async with app.running(signals=False):
        await gate.holds(4)
        gate.opened.set()
        await finish_all(app, inserted)


async def test_a_suspect_that_must_run_alone_waits_for_the_others_and_they_for_it(app):
    gate = Gate(app)
    [suspect] = await suspects(app, [Work(1)], deaths=3)
    async with app.running(signals=False):
        # No process has been steady for long enough yet.
        await finish(app, Work())
        assert gate.running == set()
        await as_if_no_process_became_steady(app)
        await gate.holds(1)
        later = await app.insert(Work())
        await trio.sleep(0.3)
        gate.opened.set()
        await finish_all(app, [suspect, later])
    assert gate.company[suspect.id] == gate.company[later.id] == set()


async def test_a_process_that_cannot_be_emptied_goes_back_to_work_and_says_so(app, caplog):
    gate = Gate(app)
    [suspect] = await suspects(app, [Work()], deaths=3)
    async with app.running(signals=False):
        await app.insert(Work(1))
        await gate.holds(1)
        await as_if_no_process_became_steady(app)
        await until(lambda: f"job {suspect.id} (work) may be killing" in caplog.text)
        await finish(app, Work())
        assert suspect.id not in gate.company
        gate.opened.set()
        await finish_all(app, [suspect])


@pytest.mark.parametrize(
    ("queue", "deaths"),
    [(Queue(1), 1), (Queue(1), 4), (Queue(global_limit=1), 2), (Queue(1, key_limit=1), 2)],
)
async def test_suspects_keep_their_priorities_among_other_jobs(make_app, queue, deaths):
    app = make_app(queues={"default": queue})
    gate = Gate(app)
    jobs = [Insert(Work(), priority=n, key="k") for n in range(12)]
    odd = await suspects(app, jobs[1::2], deaths)
    async with app.connect():
        even = await app.insert_many(jobs[::2])
    async with app.running(signals=False):
        jobs = await finish_all(app, odd + even)
    assert list(gate.company) == [job.id for job in sorted(jobs, key=lambda job: job.priority)]


async def test_an_ordered_key_waits_for_its_suspect_and_other_keys_do_not(make_app):
    app = make_app(queues={"default": Queue(ordered=True)})
    gate = Gate(app)
    [first] = await suspects(app, [Work()], deaths=3, key="a")
    async with app.running(signals=False):
        second = await app.insert(Work(), key="a")
        other = await finish(app, Work(), key="b")
        await as_if_no_process_became_steady(app)
        await finish_all(app, [second])
    assert list(gate.company) == [other.id, first.id, second.id]


async def test_a_suspect_whose_key_is_held_up_keeps_no_other_waiting(make_app):
    app = make_app(queues={"default": Queue(key_rate=Rate(1, per=3600))})
    Gate(app)
    async with app.running(signals=False):
        await finish(app, Work(), key="a")
    held, free = await suspects(app, [Insert(Work(), key=key) for key in "ab"], deaths=2)
    async with app.running(signals=False):
        await reaches(app, free.id, "completed")
        assert (await app.jobs.get(held.id)).state == "available"


async def test_suspects_keep_to_the_number_of_threads(make_app):
    app, lock, overlaps = make_app(threads=1), threading.Lock(), []

    @app.handler(Work)
    def work(job):
        overlaps.append(not lock.acquire(blocking=False))
        time.sleep(0.002)
        lock.release()

    inserted = await suspects(app, [Work()] * 20, deaths=2)
    async with app.running(signals=False):
        await finish_all(app, inserted + await app.insert_many([Work()] * 20))
    assert overlaps == [False] * 40


async def test_a_culprits_last_crash_is_no_sign_that_processes_cannot_become_steady(app):
    gate = Gate(app)
    [waiting] = await suspects(app, [Work()], deaths=3)
    [culprit] = await suspects(app, [Work()], deaths=3)
    async with app.connect():
        await die_holding(app, [culprit.id], age=10**6)
        await as_if_no_process_became_steady(app)
        assert await die_holding(app, [culprit.id], age=10**6) == {culprit.id: "discarded"}
    async with app.running(signals=False):
        await finish(app, Work())
    assert waiting.id not in gate.company
