"""Every method that takes `conn=`, and a step that names one, on every kind of connection."""

import attrs
import pytest
import trio

import trioqueue
from faces.producers import PRODUCERS, done
from support.apps import Work, at_once, finish, sql

SCHEMA = "every_driver"
AWKWARD = "it's \"50%\" %s %(kind)s %% $1 $$ :name \\ \\' {a,b} é😀; --"


@attrs.frozen
class Signup:
    n: int


def declare(url):
    app = trioqueue.App(url, schema=SCHEMA)
    topic = app.topic("signups", Signup)

    @topic.subscribe("mail", max_attempts=1)
    async def mail(message):
        raise ValueError

    app.periodic("yearly", "@yearly", Work(9), queue="ticks")
    return app, topic


@pytest.fixture(scope="module")
def dead_letter(database_url):
    """The id of one, in a schema that also has a subscription and a schedule."""
    app, topic = declare(database_url)

    async def main():
        async with app.running(signals=False):
            await topic.publish(Signup(1))
            [job] = await app.jobs.list(queue="mail@signups")
            return (await app.jobs.wait(job.id, 30)).id

    yield trio.run(main)
    sql(database_url, f"drop schema {SCHEMA} cascade")


@pytest.fixture(params=PRODUCERS)
def run(request, database_url, dead_letter):
    """Runs `scenario(call, caller, topic)`, where `call("jobs.get", id)` passes the connection."""
    sql(database_url, f"delete from {SCHEMA}.job")
    drive, connect = PRODUCERS[request.param]
    app, topic = declare(database_url)

    async def main(scenario):
        async with connect(app, database_url, False) as caller:

            async def call(path, *args, **options):
                group, method = path.split(".")
                owner = getattr(app.sync if caller.blocks else app, group)
                return await done(getattr(owner, method)(*args, conn=caller.conn, **options))

            await scenario(call, caller, topic)

    yield lambda scenario: drive(main(scenario))
    app.sync.close()


def committed(url):
    tables = ["jobs", "queue", "subscription", "schedule"]
    return [sql(url, f"select t::text from {SCHEMA}.{table} t order by 1") for table in tables]


def test_every_method_works_in_the_transaction_and_rolls_back(run, database_url, dead_letter):
    before = committed(database_url)

    async def scenario(call, caller, topic):
        first = await caller.insert(Work(1), delay=3600)
        second = await caller.insert(Work(2), after=[first.id])
        job = await call("jobs.get", first.id)
        assert (job.state, job.args) == ("scheduled", {"n": 1})
        assert job.run_at.utcoffset() is not None
        assert await call("jobs.ids", kind="work") == [first.id, second.id]
        assert await call("jobs.count", state="pending") == 1
        newest = await call("jobs.list", kind="work", newest_first=True, limit=1)
        assert newest == await call("jobs.dependants", first.id)
        assert await call("jobs.dependencies", second.id) == [job]
        assert await call("jobs.steps", first.id) == []
        assert (await call("jobs.retry", first.id)).state == "available"
        assert (await call("jobs.cancel", first.id)).state == "cancelled"
        assert await call("jobs.retry_many", ids=[first.id]) == 1
        assert await call("jobs.cancel_many", kind="work") == 2
        await call("jobs.delete", second.id)
        assert await call("jobs.delete_many", kind="work") == 1

        await call("queues.resume", "other")
        await call("queues.pause", "other")
        assert (await call("queues.stats"))["other"].paused
        assert len(await call("queues.activity", 60, "other")) == 12
        assert await call("workers.list") == []

        fired = await call("schedules.fire", "yearly")
        assert (await call("jobs.get", fired.id)).args == {"n": 9}
        assert [each.name for each in await call("schedules.list")] == ["yearly"]
        assert await call("schedules.remove", "yearly")
        assert await call("schedules.list") == []

        [letter] = await caller.call(topic, "dead_letters", "mail")
        assert (letter.id, len(letter.errors)) == (dead_letter, 1)
        assert await caller.call(topic, "replay", "mail", [dead_letter]) == 1
        assert await call("topics.dead_letters", "signups", "mail") == []
        assert await call("topics.replay", "signups", "mail") == 0
        assert [each.name for each in await call("topics.subscriptions")] == ["mail"]
        assert await caller.call(topic, "unsubscribe", "mail") == 1
        assert await caller.call(topic, "subscriptions") == []
        assert committed(database_url) == before
        await caller.rollback()

    run(scenario)
    assert committed(database_url) == before


def test_a_refused_change_leaves_the_transaction_to_commit_the_rest(run, database_url):
    async def scenario(call, caller, topic):
        job = await caller.insert(Work())
        with pytest.raises(trioqueue.JobNotFound):
            await call("jobs.cancel", job.id + 1)
        with pytest.raises(trioqueue.JobChanged):
            await call("jobs.delete", job.id, state="running")
        with pytest.raises(trioqueue.SubscriptionNotFound):
            await call("topics.unsubscribe", "signups", "nobody")
        await caller.commit()

    run(scenario)
    assert sql(database_url, f"select count(*) from {SCHEMA}.job") == [(1,)]


def test_filters_take_any_text(run):
    async def scenario(call, caller, topic):
        await caller.insert(Work(), key="plain", tags=["plain"])
        job = await caller.insert(Work(), key=AWKWARD, tags=[AWKWARD], metadata={"a": AWKWARD})
        [found] = await call("jobs.list", key=AWKWARD, tag=AWKWARD, queue="default")
        assert (found.id, found.key, found.tags) == (job.id, AWKWARD, (AWKWARD,))
        assert found.metadata == {"a": AWKWARD}
        assert await call("jobs.delete_many", key=AWKWARD) == 1
        await caller.rollback()

    run(scenario)


@pytest.mark.parametrize("producer", PRODUCERS)
async def test_a_step_commits_with_the_connection_that_it_names(make_app, database_url, producer):
    drive, connect = PRODUCERS[producer]
    app, calls = make_app(retry=at_once), []

    def step() -> str:
        calls.append("step")
        return AWKWARD

    async def work(job):
        async with connect(app, database_url, False) as caller:
            result = await job.step(AWKWARD, step, conn=caller.conn)
            with pytest.raises(trioqueue.UsageError, match="already used"):
                await job.step(AWKWARD, step, conn=caller.conn)
            await (caller.rollback() if job.attempt == 1 else caller.commit())
        if job.attempt < 3:
            raise ValueError
        return result

    app.handler(Work)(lambda job: drive(work(job)))
    async with app.running(signals=False):
        job = await finish(app, Work(), max_attempts=3)
        assert (job.state, job.result) == ("completed", AWKWARD), job.errors
        assert [(s.name, s.result) for s in await app.jobs.steps(job.id)] == [(AWKWARD, AWKWARD)]
    assert calls == ["step", "step"]
