"""A bulk insert treats each job as an insert of that job alone would."""

import math
import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import attrs
import pytest

import trioqueue
from support.apps import sql
from trioqueue import Insert, InvalidJob

NOON = datetime(2099, 7, 1, 12, tzinfo=UTC)
COLUMNS = """
    kind, queue, priority, max_attempts, state, args, args_hints, args_version, key, tags, metadata,
    case when run_at > '2099-01-01' then run_at end
"""


@trioqueue.job("visit", tags=["usual"], key="who")
@attrs.frozen
class Visit:
    who: str
    at: datetime


@trioqueue.job("call", unique=trioqueue.Unique())
@attrs.frozen
class Call:
    who: str
    at: datetime


def nested(depth):
    return {"a": nested(depth - 1)} if depth else 1


# Each option's good values, and its bad ones.
OPTIONS = {
    "tags": (
        [[], ["a"], ("b", 'é,"{\\'), ["NULL", "x" * 255], ["a"] * 100, {"s"}, {"k": 1}.keys()],
        ["a", [""], [1], ["\0"], ["\ud800"], ["x" * 256], ["a"] * 101, {"k": 1}],
    ),
    "metadata": (
        [{}, {"a": 1}, {"a": None}, {"b": "\x1e\n:\u2028"}, {"at": NOON}, nested(100)],
        [[], {1: 1}, {"a": math.nan}, {"a": "\0"}, {"a": NOON.replace(tzinfo=None)}, nested(101)],
    ),
    "key": (["k", 7], ["", True]),
    "priority": ([1, -1], [True, 1.0]),
    "queue": (["other"], ["no good"]),
    "delay": ([0, 3600], ["soon"]),
    "run_at": ([NOON], [NOON.replace(tzinfo=None)]),
}


def draw_batch(rng):
    names = rng.sample(["tags", "metadata"], rng.randrange(1, 3))
    names += rng.sample(list(OPTIONS), rng.choice([0, 0, 1, 2]))
    kinds = rng.choice([[Visit], [Visit], [Visit, Visit, Call]])
    batch = []
    for _ in range(rng.randrange(2, 14)):
        at = NOON.astimezone(rng.choice([UTC, UTC, ZoneInfo("Europe/Paris")]))
        args = rng.choice(kinds)(str(rng.random()), at)
        options = {name: rng.choice([*OPTIONS[name][0], None]) for name in names}
        if rng.random() < 0.03:
            options["tags"] = [rng.choice(["a\x1eb", "\x1f"])]
        if rng.random() < 0.04:
            name = rng.choice(names)
            options[name] = rng.choice(OPTIONS[name][1])
        if rng.random() < 0.01:
            args = attrs.evolve(args, at=at.replace(tzinfo=None))
        batch.append(Insert(args, **options))
    return batch, rng.choice([{}, {}, {"metadata": {"call": 1}}, {"delay": 3600}])


@pytest.mark.parametrize("seed", range(2))
async def test_a_batch_stores_and_refuses_what_single_inserts_do(app, database_url, schema, seed):
    def take():
        gone = f"with gone as (delete from {schema}.job returning *)"
        return sql(database_url, f"{gone} select {COLUMNS} from gone order by id")

    rng = random.Random(seed)
    stored = refused = 0
    async with app.connect():
        for _ in range(25):
            batch, shared = draw_batch(rng)
            fault = None
            for index, job in enumerate(batch):
                try:
                    await app.insert_many([job], **shared)
                except InvalidJob as error:
                    fault = index, f"at index {index}: {error}" if index else str(error)
                    break
            expected = take()
            jobs = rng.choice([batch, batch, iter(batch)])
            if fault:
                with pytest.raises(InvalidJob) as caught:
                    await app.insert_many(jobs, **shared)
                assert (caught.value.index, str(caught.value)) == fault
                expected = []
                refused += 1
            else:
                await app.insert_many(jobs, **shared)
                stored += 1
            assert take() == expected
    assert min(stored, refused) > 2
