import dataclasses
import enum
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import attrs
import pydantic
import pytest
from hypothesis import find, given, settings
from hypothesis import strategies as st

import trioqueue
from support.apps import Work
from trioqueue import testing
from trioqueue.testing import strategies

type Times = frozendict[str, datetime]


class Colour(enum.Enum):
    RED = "red"


@dataclasses.dataclass(frozen=True)
class Node:
    weight: float
    next: "Node | None"


@trioqueue.job("rich")
@attrs.frozen
class Rich:
    text: str
    at: datetime
    day: date
    gap: timedelta
    id: UUID
    prices: dict[str, Decimal]
    pair: tuple[bytes, Colour]
    names: frozenset[str]
    times: Times
    node: Node
    mode: Literal["a", "b"]
    anything: Any
    count: int = attrs.field(validator=attrs.validators.ge(0))
    renamed: int = attrs.field(alias="other")


@trioqueue.job("model")
class Model(pydantic.BaseModel):
    name: str = pydantic.Field(alias="Name")
    size: int = pydantic.Field(gt=1000, lt=1010)
    at: datetime | None
    aware: pydantic.AwareDatetime
    past: Annotated[list[pydantic.PastDatetime], pydantic.Field(max_length=5)]
    due: pydantic.FutureDate
    link: pydantic.HttpUrl | None


@pytest.mark.parametrize("cls", [Rich, Model])
def test_what_is_drawn_reaches_a_handler_equal_in_a_fresh_app_each_time(cls):
    app, seen = trioqueue.App(), []
    app.handler(cls)(lambda job: seen.append(job.args))

    @settings(max_examples=15)
    @given(strategies.args(cls), strategies.options())
    def check(args, options):
        with testing.running(app):
            app.sync.insert(args, **options)
            [job] = testing.sync.drain(app)
            assert testing.sync.inserted(app, cls) == [seen.pop()] == [args]
            assert job.metadata == options.get("metadata", {})

    check()


def test_fields_can_be_chosen_and_misspelt_ones_are_named():
    assert find(strategies.args(Work, n=st.integers(5, 9)), lambda args: True) == Work(5)
    with pytest.raises(trioqueue.UsageError, match="field"):
        strategies.args(Work, m=st.none())


class Opaque:
    def __init__(self, unannotated): ...


@pytest.mark.parametrize("hint", [pydantic.PostgresDsn, list[pydantic.FileUrl] | None, Opaque])
def test_a_field_that_cannot_be_drawn_is_named_with_its_override(hint):
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    cls = pydantic.create_model("Odd", __config__=config, where=(hint, ...))
    with pytest.raises(trioqueue.UsageError, match=r"Odd\.where.*args\(Odd, where="):
        strategies.args(cls)


def test_jobs_reach_their_last_attempt_and_never_pass_it():
    def is_last(job):
        assert 1 <= job.attempt <= job.max_attempts
        return job.attempt == job.max_attempts and job.tags

    assert isinstance(find(strategies.jobs(Work), is_last).args, Work)


@given(strategies.args(Work), strategies.errors())
async def test_work_end_is_given_what_errors_draws(args, error):
    seen = []
    app = trioqueue.App(hooks=[trioqueue.plugin(work_end=lambda job, error: seen.append(error))])

    @app.handler(Work)
    async def handle(job):
        if error is not None:
            raise error

    await testing.perform(app, args)
    assert seen == [error]
