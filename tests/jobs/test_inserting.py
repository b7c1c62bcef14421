import enum
import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import attrs
import psycopg
import pytest
import trio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import trioqueue
from support.apps import Work, finish, finish_all, kind, sql


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@attrs.frozen
class Inner:
    when: datetime
    day: date


@trioqueue.job("rich")
@attrs.frozen
class Rich:
    text: str = ""
    big: int = 0
    real: float = 0.0
    money: Decimal = Decimal(0)
    blob: bytes = b""
    id: UUID | None = None
    colour: Colour = Colour.RED
    inner: tuple[Inner, ...] = ()
    table: dict[str, list[int]] = attrs.Factory(dict)
    loose: Any = None


texts = st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"]))
moments = st.datetimes(datetime(1950, 1, 1), datetime(2200, 1, 1), timezones=st.timezones())  # noqa: DTZ001
rich = st.builds(
    Rich,
    text=texts,
    big=st.integers(-(10**40), 10**40),
    real=st.floats(allow_nan=False, allow_infinity=False),
    money=st.decimals(allow_nan=False, allow_infinity=False),
    blob=st.binary(),
    id=st.none() | st.uuids(),
    colour=st.sampled_from(Colour),
    inner=st.lists(st.builds(Inner, moments.map(lambda at: at.astimezone(UTC)), st.dates())).map(
        tuple
    ),
    table=st.dictionaries(texts, st.lists(st.integers())),
)


@settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(sent=st.lists(rich, min_size=1, max_size=10))
def test_args_reach_the_handler_equal_to_what_was_sent(make_app, sent):
    app, received = make_app(), {}

    @app.handler(Rich)
    async def receive(job):
        received[job.id] = job.args

    async def main():
        async with app.running(signals=False):
            return await finish_all(app, await app.insert_many(sent))

    assert [received[job.id] for job in trio.run(main)] == sent


async def test_a_job_commits_with_its_transaction_or_not_at_all(app):
    async with app.connect():
        async with app.transaction() as conn:
            kept = await app.insert(Work(1), conn=conn)
            assert await app.jobs.count(conn=None) == 0
        async with app.transaction() as conn:
            await app.insert_many([Work(2), Work(3)], conn=conn)
            raise psycopg.Rollback
        assert [job.id for job in await app.jobs.list()] == [kept.id]


async def test_inside_a_transaction_conn_must_be_given(app):
    async with app.connect():
        async with app.transaction():
            with pytest.raises(trioqueue.UsageError, match="conn=None"):
                await app.insert(Work(1))
            await app.insert(Work(2), conn=None)
            raise psycopg.Rollback
        await app.insert(Work(3))
        assert [job.args["n"] for job in await app.jobs.list()] == [2, 3]


async def test_a_task_that_outlives_a_transaction_may_leave_conn_out(app):
    async def insert_later():
        await ended.wait()
        await app.insert(Work())

    ended = trio.Event()
    async with app.connect():
        async with trio.open_nursery() as nursery:
            async with app.transaction():
                nursery.start_soon(insert_later)
            ended.set()
        assert await app.jobs.count() == 1


async def test_a_transaction_whose_statement_failed_does_not_seem_to_commit(app):
    async def swallow_an_error():
        async with app.transaction() as conn:
            await app.insert(Work(), conn=conn)
            with pytest.raises(psycopg.errors.DivisionByZero):
                await conn.execute("select 1 / 0")

    async with app.connect():
        with pytest.raises(psycopg.errors.InFailedSqlTransaction, match="nothing was committed"):
            await swallow_an_error()


async def test_a_batch_mixes_kinds_and_options_and_the_nearest_option_wins(make_app):
    app = make_app(max_attempts=7)
    mail = kind("mail", queue="mail", priority=2, max_attempts=3, tags=["t"], key="n")
    jobs = [Work(0), mail(1), trioqueue.Insert(mail(2), priority=9, key="k", delay=60), Work(3)]
    async with app.connect():
        inserted = await app.insert_many(iter(jobs), metadata={"batch": 1})
        inserted += await app.insert_many([mail(4)], priority=-1, queue="urgent")
        stored = [await app.jobs.get(job.id) for job in inserted]
        assert await app.insert_many([]) == []
    assert [
        (job.args["n"], job.queue, job.priority, job.max_attempts, job.key, job.state)
        for job in stored
    ] == [
        (0, "default", 0, 7, None, "available"),
        (1, "mail", 2, 3, "1", "available"),
        (2, "mail", 9, 3, "k", "scheduled"),
        (3, "default", 0, 7, None, "available"),
        (4, "urgent", -1, 3, "4", "available"),
    ]
    assert (stored[1].tags, stored[1].metadata) == (("t",), {"batch": 1})


async def test_a_large_batch_answers_in_order_and_is_atomic(app, database_url, schema):
    async with app.connect():
        inserted = await app.insert_many(map(Work, range(12_000)))
        stored = sql(database_url, f"select id from {schema}.jobs order by (args -> 'n')::int")
        assert [job.id for job in inserted] == [id for (id,) in stored]

        sql(database_url, f"""alter table {schema}.job add check (args <> '{{"n":-11000}}')""")
        with pytest.raises(psycopg.errors.CheckViolation):
            await app.insert_many(Work(-n) for n in range(12_000))
        assert await app.jobs.count() == 12_000


def _nested(depth):
    return json.loads("[" * depth + "]" * depth)


def _cycle():
    cycle = []
    cycle.append(cycle)
    return cycle


NAIVE = datetime(2030, 1, 1)  # noqa: DTZ001
REFUSED = [
    (Rich(text=5), {}, r"Rich\.text"),
    (Rich(big="5"), {}, r"Rich\.big"),
    (Rich(real=float("nan")), {}, r"Rich\.real is NaN"),
    (Rich(loose={"a": [float("inf")]}), {}, r"Rich\.loose\['a'\]\[0\]"),
    (Rich(text="a\0"), {}, r"Rich\.text holds NUL"),
    (Rich(text="\udc80"), {}, r"Rich\.text .*surrogate"),
    (Rich(inner=(Inner(NAIVE, NAIVE.date()),)), {}, r"Rich\.inner\[0\]\.when is a naive"),
    (Rich(loose=object()), {}, r"Rich\.loose cannot be stored"),
    (Rich(loose=(1, 2)), {}, r"Rich\.loose is of type tuple"),
    (Rich(loose={1: 2}), {}, r"keys of Rich\.loose"),
    (Rich(loose=_nested(100)), {}, r"Rich\.loose.*100 levels"),
    (Rich(loose=_cycle()), {}, r"Rich\.loose.*holds itself"),
    (Rich(text="x" * 2**23), {}, "over the limit of 8,388,608"),
    (Work, {}, "pass an instance"),
    ({"n": 1}, {}, "dict is not a kind of job"),
    (Work(), {"run_at": NAIVE}, "run_at must be a datetime with a time zone"),
    (Work(), {"delay": -1}, "delay must be zero or more"),
    (Work(), {"delay": float("nan")}, "delay"),
    (Work(), {"delay": 1, "run_at": datetime.now(UTC)}, "not both"),
    (Work(), {"priority": 2**31}, "priority"),
    (Work(), {"priority": True}, "priority"),
    (Work(), {"max_attempts": 0}, "max_attempts"),
    (Work(), {"queue": "a b"}, "queue must be"),
    (Work(), {"tags": "urgent"}, "tags must be a list"),
    (Work(), {"metadata": {"at": object()}}, r"metadata\['at'\]"),
    (Work(), {"key": ""}, "key must be"),
    (Work(), {"after": 5}, "after must be a list"),
    (Work(), {"after": ["5"]}, "each of after"),
    (Work(), {"priorty": 1}, "did you mean 'priority'"),
]


async def test_bad_input_is_refused_by_name_and_leaves_the_transaction_usable(app):
    async with app.connect():
        async with app.transaction() as conn:
            for args, options, message in REFUSED:
                with pytest.raises(trioqueue.InvalidJob, match=message):
                    await app.insert(args, conn=conn, **options)
                with pytest.raises(trioqueue.InvalidJob, match=f"at index 1: .*{message}"):
                    await app.insert_many([Work(), trioqueue.Insert(args, **options)], conn=conn)
            with pytest.raises(trioqueue.InvalidJob, match="list of jobs"):
                await app.insert_many(Work(), conn=conn)
            await app.insert(Rich(loose=_nested(99)), conn=conn)
        assert await app.jobs.count() == 1


async def test_a_delayed_job_starts_on_time_though_polling_is_slow(make_app):
    app = make_app(poll_interval=600)

    @app.handler(Work)
    async def work(job): ...

    async with app.running(signals=False):
        delayed = await finish(app, Work(), delay=timedelta(milliseconds=400))
        dated = await finish(app, Work(), run_at=datetime.now(UTC) + timedelta(seconds=0.3))
    assert delayed.run_at - delayed.created_at == timedelta(milliseconds=400)
    assert delayed.started_at >= delayed.run_at
    assert dated.started_at >= dated.run_at


async def test_the_view_shows_every_job_as_json(app, database_url, schema):
    @app.handler(Rich)
    async def work(job):
        return [job.args.big]

    async with app.running(signals=False):
        await finish(app, Rich(big=10**30, text="'; drop table x; --"))
        await app.insert(Work(2), delay=60)
    query = f"select kind, state, attempt, args -> 'text', result, errors from {schema}.jobs"
    assert sql(database_url, f"{query} order by id") == [
        ("rich", "completed", 1, "'; drop table x; --", [10**30], []),
        ("work", "scheduled", 0, None, None, []),
    ]


async def test_plain_sql_inserts_jobs_from_a_trigger(make_app, database_url, schema):
    app = make_app(poll_interval=600)

    @app.handler(Work)
    async def work(job):
        return [job.args.n, job.priority, job.tags, job.key]

    async with app.running(signals=False):
        sql(
            database_url,
            f"""create table {schema}.signup (n integer);
                create function {schema}.welcome() returns trigger language plpgsql as $$
                begin
                    perform {schema}.insert_job(
                        'work', to_jsonb(new), priority => 4, tags => '{{a}}', key => 'k'
                    );
                    return new;
                end $$;
                create trigger welcome after insert on {schema}.signup
                for each row execute function {schema}.welcome();
                insert into {schema}.signup values (7)""",
        )
        [first] = await app.jobs.list()
        [(id,)] = sql(
            database_url, f"select {schema}.insert_job('work', after => '{{{first.id}}}')"
        )
        jobs = [await app.jobs.wait(id, 30) for id in (first.id, id)]
    assert [job.result for job in jobs] == [[7, 4, ["a"], "k"], [0, 0, [], None]]


async def test_plain_sql_gets_the_same_checks(app, database_url, schema):
    await app.migrate()
    for arguments, message in [
        ("'a b'", "kind must be"),
        ("null", "kind must be"),
        ("'work', '[]'", "JSON object"),
        (f"""'work', '{{"a": {json.dumps(_nested(100))}}}'""", "100 levels"),
        (f"""'work', metadata => '{{"a": {json.dumps(_nested(100))}}}'""", "100 levels"),
        ("""'work', metadata => '{"a": [-1e5000]}'""", "beyond 1e308"),
        ("'work', queue => ''", "queue must be"),
        ("'work', max_attempts => 0", "max_attempts"),
        ("'work', run_at => 'infinity'", "run_at"),
        ("'work', delay => '-1s'", "delay"),
        ("'work', tags => '{null}'", "tags"),
        ("'work', metadata => '1'", "metadata"),
        ("'work', after => '{null}'", "after"),
    ]:
        with pytest.raises(psycopg.errors.InvalidParameterValue, match=message):
            sql(database_url, f"select {schema}.insert_job({arguments})")
    deep = f"""'{{"a": {json.dumps(_nested(99))}}}'"""
    assert sql(database_url, f"select {schema}.insert_job('work', {deep})") == [(1,)]


async def test_an_insert_whose_commit_fails_raises(app, database_url, schema):
    async with app.connect():
        sql(
            database_url,
            f"""
            create function {schema}.refuse() returns trigger language plpgsql
                as 'begin raise check_violation; end';
            create constraint trigger refuse after insert on {schema}.job
                deferrable initially deferred for each row execute function {schema}.refuse()
            """,
        )
        with pytest.raises(psycopg.errors.CheckViolation):
            await app.insert(Work())
        assert await app.jobs.count() == 0


async def test_large_args_follow_their_job_and_go_with_it(make_app, database_url, schema):
    @trioqueue.job("large", unique=trioqueue.Unique(), max_attempts=1)
    @attrs.frozen
    class Large:
        text: str

    app, args, seen = make_app(), Large("é" * 5000), []

    @app.handler(Large)
    async def work(job):
        seen.append(job.args)
        raise ValueError

    async with app.connect():
        first, twin = await app.insert_many([args, args])
        async with app.running(signals=False):
            await app.jobs.wait(first.id, 30)
            await app.jobs.retry(first.id)
            job = await app.jobs.wait(first.id, 30)
        assert (seen, job.args, twin.duplicate) == ([args, args], {"text": args.text}, True)
        assert sql(database_url, f"select args from {schema}.jobs") == [(job.args,)]
        await app.jobs.delete(job.id)
    assert sql(database_url, f"select count(*) from {schema}.large_args") == [(0,)]


async def test_inserts_go_on_after_a_borrower_has_discarded_the_sessions_state(make_app):
    async with make_app(pool_size=1).connect() as app:
        for _ in range(2):
            await app.insert(Work())
            await app.insert(Work())
            async with app.connection() as conn:
                await conn.execute("discard all")
        assert await app.jobs.count() == 4


async def test_a_cancelled_insert_leaves_the_pool_usable(make_app):
    async with make_app(pool_size=1).connect() as app:
        for microseconds in range(0, 3000, 30):
            with trio.move_on_after(microseconds / 1e6):
                await app.insert(Work())
            assert (await app.jobs.get((await app.insert(Work(1))).id)).args == {"n": 1}


async def test_a_generator_that_reuses_one_object_inserts_each_of_its_values(app):
    @trioqueue.job("reused")
    @attrs.define
    class Reused:
        n: int

    def values():
        args = Reused(0)
        for n in range(3):
            args.n = n
            yield args

    async with app.connect():
        await app.insert_many(values())
        assert [job.args["n"] for job in await app.jobs.list()] == [0, 1, 2]


@pytest.mark.parametrize("text", ["small", "large" * 1000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"queue": "other", "priority": -7, "max_attempts": 3},
        {"delay": 60},
        {"run_at": datetime(2020, 1, 1, tzinfo=UTC)},
        {"key": "k"},
        {"tags": ["t"]},
        {"metadata": {"m": 1}},
    ],
)
async def test_a_job_is_stored_alike_alone_and_in_a_batch(app, text, options):
    args = trioqueue.untyped("work")(text=text)
    async with app.connect():
        await app.insert(args, **options)
        await app.insert_many([args, args], **options)
        alone, batched, _ = await app.jobs.list()
    assert abs(alone.run_at - batched.run_at) < timedelta(seconds=30)
    times = {"created_at": batched.created_at, "run_at": batched.run_at}
    assert attrs.evolve(alone, id=batched.id, **times) == batched
