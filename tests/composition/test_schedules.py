import itertools
import signal
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import trioqueue
from support.apps import Work, sql, until

HOUR = timedelta(hours=1)
NEW_YORK = ZoneInfo("America/New_York")
ZONES = [
    "UTC",
    "America/New_York",
    "Europe/London",
    "Australia/Lord_Howe",
    "America/Santiago",
    "America/Havana",
    "Asia/Kathmandu",
    "Pacific/Chatham",
    "Africa/Cairo",
]


def ticks(schedule, zone, start, end):
    periodic = trioqueue.Router().periodic("p", schedule, Work(), timezone=zone)
    found = [periodic.ticks.after(start)]
    while found[-1] < end:
        found.append(periodic.ticks.after(found[-1]))
    return found[:-1]


@pytest.mark.parametrize("change", ["2027-03-14", "2027-11-07"])
def test_new_yorks_clock_changes(change):
    start = datetime.fromisoformat(change).replace(tzinfo=NEW_YORK) - timedelta(days=1, seconds=1)
    span = start.astimezone(UTC), (start + timedelta(days=3)).astimezone(UTC)
    hourly = ticks("0 * * * *", NEW_YORK, *span)
    assert {later - earlier for earlier, later in itertools.pairwise(hourly)} == {HOUR}
    for daily in ("30 1 * * *", "30 2 * * *"):
        days = [tick.astimezone(NEW_YORK).day - start.day for tick in ticks(daily, NEW_YORK, *span)]
        assert days == [1, 2, 3]


def clock_changes(zone):
    hours = [datetime(2027, 1, 1, tzinfo=UTC) + n * HOUR for n in range(365 * 24)]
    pairs = itertools.pairwise(hour.astimezone(ZoneInfo(zone)) for hour in hours)
    return [b.astimezone(UTC) for a, b in pairs if a.utcoffset() != b.utcoffset()] or hours[:1]


CHANGES = [(zone, moment) for zone in ZONES for moment in clock_changes(zone)]


@pytest.mark.parametrize(("zone", "change"), CHANGES, ids=str)
@given(
    minute=st.sampled_from(["0", "15", "30", "45", "*/20"]),
    hour=st.sampled_from(["0", "1", "2", "3", "23", "1,2", "*", "*/2"]),
    restart=st.integers(-4 * 3600, 4 * 3600),
)
def test_a_restart_near_a_clock_change_neither_drops_nor_doubles_a_tick(
    zone, change, minute, hour, restart
):
    schedule, moment = f"{minute} {hour} * * *", change + timedelta(seconds=restart)
    start, end = change - 26 * HOUR, change + 50 * HOUR
    unbroken = ticks(schedule, zone, start, end)
    assert unbroken == sorted(set(unbroken))
    assert ticks(schedule, zone, moment, end) == [tick for tick in unbroken if tick > moment]
    if minute.isdigit() and hour.isdigit():
        gaps = [later - earlier for earlier, later in itertools.pairwise(unbroken)]
        assert 23 * HOUR <= min(gaps) <= max(gaps) <= 25 * HOUR


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("61 * * * *", Work()), {}, r"schedule p: '61 \* \* \* \*' is not a valid cron"),
        (("0 0 30 2 *", Work()), {}, "not a valid cron"),
        (("", Work()), {}, "not a valid cron"),
        (("@daily", Work()), {"timezone": "Europe/Pariss"}, "did you mean 'Europe/Paris'"),
        (("@daily", Work()), {"timezone": "../etc"}, "unknown time zone"),
        ((timedelta(0), Work()), {}, "interval must be"),
        (("@daily", Work), {}, "pass an instance"),
        (("@daily", Work("1")), {}, r"Work\.n"),
        (("@daily", Work()), {"delay": 5}, "due at the tick"),
    ],
)
def test_a_bad_schedule_fails_when_declared(arguments, options, message):
    with pytest.raises(trioqueue.ConfigurationError, match=message):
        trioqueue.App().periodic("p", *arguments, **options)


def test_a_schedule_as_people_type_it_is_the_same_schedule():
    typed = trioqueue.App().periodic("p", " 0\t9  * * mon ", Work(), timezone="europe/paris ")
    assert typed.schedule == "0 9 * * MON in Europe/Paris"


async def due_times(app, at_least):
    async def enough():
        times = [job.run_at for job in await app.jobs.list(limit=1000)]
        return times if len(times) >= at_least else None

    return await until(enough)


def gaps(times):
    return [(later - earlier).total_seconds() for earlier, later in itertools.pairwise(times)]


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP], ids=repr)
async def test_each_tick_gives_one_job_through_a_change_of_leader(app, fleet, how):
    [leader] = await fleet.start(every=0.2, lease=600, only=[])
    async with app.connect():
        await due_times(app, 1)
        await fleet.start(2, every=0.2, lease=600, only=[])
        leader.signal(how)
        await due_times(app, await app.jobs.count() + 4)
        if how == signal.SIGSTOP:
            leader.signal(signal.SIGCONT)
        assert set(gaps(await due_times(app, await app.jobs.count() + 3))) == {0.2}


async def test_a_leader_that_stops_resigns_at_once(make_app):
    elected = [trio.Event(), trio.Event()]
    apps = [
        make_app(plugins=[trioqueue.plugin(periodic_jobs_start=lambda jobs, e=event: e.set())])
        for event in elected
    ]
    for app in apps:
        app.periodic("yearly", "@yearly", Work())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(apps[0].serve, False)
        await elected[0].wait()
        async with apps[1].running(signals=False):
            await trio.sleep(0.2)
            assert not elected[1].is_set()
            apps[0].shutdown.begin()
            await elected[1].wait()


async def test_ticks_missed_while_everything_was_down_give_one_late_job(app, database_url, schema):
    app.periodic("minutely", "* * * * *", lambda at: Work(at.minute), timezone="Asia/Kathmandu")
    async with app.running(signals=False):
        pass
    sql(database_url, f"delete from {schema}.job")
    sql(database_url, f"update {schema}.schedule set next_at = next_at - interval '3 years'")
    began = datetime.now(UTC)
    async with app.running(signals=False):

        async def caught_up():
            [schedule] = await app.schedules.list()
            return schedule if schedule.next_at > datetime.now(UTC) else None

        schedule = await until(caught_up)
        late, *on_time = await app.jobs.list()
    assert began - timedelta(minutes=1) <= late.run_at <= datetime.now(UTC)
    assert late.args == {"n": (late.run_at.astimezone(UTC).minute + 45) % 60}
    assert all(job.run_at > began for job in on_time)
    assert (schedule.active, schedule.schedule) == (True, "* * * * * in Asia/Kathmandu")


async def test_a_changed_schedule_wins_at_once_and_a_rollback_brings_the_old_one_back(make_app):
    old, new = make_app(), make_app()
    old.periodic("report", 0.1, Work(1))
    new.periodic("report", 0.3, Work(2))

    async def latest(n):
        jobs = await old.jobs.list(limit=3, newest_first=True)
        return [job.args["n"] for job in jobs] == [n] * 3

    async with old.connect():
        async with old.running(signals=False):
            await until(lambda: latest(1))
            async with new.running(signals=False):
                await until(lambda: latest(2))
            await until(lambda: latest(1))
        ns = [job.args["n"] for job in await old.jobs.list(limit=1000)]
        assert [n for n, _ in itertools.groupby(ns)] == [1, 2, 1]
        assert not (await old.schedules.list())[0].active
        assert await old.schedules.remove("report")
        assert await old.schedules.list() == []


async def test_an_args_function_may_skip_a_tick_or_fail_without_harm(app, caplog):
    def args(at):
        tenths = round(at.timestamp() * 10)
        assert tenths % 5 != 0
        return Work(tenths) if tenths % 5 != 1 else None

    app.periodic("uneven", 0.1, args, priority=3)
    async with app.running(signals=False):
        await due_times(app, 7)
        jobs = await app.jobs.list()
    ns = [job.args["n"] for job in jobs]
    assert ns == [n for n in range(ns[0], ns[-1] + 1) if n % 5 > 1]
    assert {job.priority for job in jobs} == {3}
    assert "schedule uneven failed on its tick" in caplog.text


async def test_a_failing_start_hook_is_tried_again_before_any_job(make_app):
    counts = []

    async def periodic_jobs_start(jobs):
        counts.append((jobs[0].name, await app.jobs.count()))
        assert len(counts) > 1

    app = make_app(plugins=[trioqueue.plugin(periodic_jobs_start=periodic_jobs_start)])
    app.periodic("often", 0.1, Work())
    async with app.running(signals=False):
        assert set(gaps(await due_times(app, 8))) == {0.1}
    assert counts == [("often", 0)] * 2


async def test_a_tick_sees_none_of_the_programs_context_variables(app):
    user, seen = ContextVar("user", default=None), []
    app.periodic("tick", 0.1, lambda tick: seen.append(user.get()))
    user.set("the program's")
    async with app.running(signals=False):
        await until(lambda: seen)
    assert seen[0] is None
