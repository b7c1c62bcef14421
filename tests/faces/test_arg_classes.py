"""Dataclasses and pydantic models arrive equal to what was sent, or are refused by field."""

import dataclasses
import enum
import math
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID, uuid4

import attrs
import pydantic
import pytest
from django.utils.functional import lazystr

import trioqueue
from support.apps import finish


class Size(enum.Enum):
    LARGE = "large"


@dataclasses.dataclass(frozen=True)
class Line:
    price: Decimal
    size: Size = Size.LARGE


@trioqueue.job("dataclass")
@dataclasses.dataclass(slots=True, kw_only=True)
class Order:
    id: UUID = dataclasses.field(default_factory=uuid4)
    at: datetime = datetime(2030, 1, 1, tzinfo=UTC)
    lines: tuple[Line, ...] = ()
    blob: bytes = b"\x00\xff"
    big: int = 2**80


class Card(pydantic.BaseModel):
    type: Literal["card"] = "card"
    last_four: str = pydantic.Field("1234", alias="lastFour")


class Cash(pydantic.BaseModel):
    type: Literal["cash"] = "cash"


@trioqueue.job("model")
class Payment(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="allow")

    id: UUID = pydantic.Field(default_factory=uuid4)
    at: datetime = datetime(2030, 1, 1, tzinfo=UTC)
    method: Annotated[Card | Cash, pydantic.Field(discriminator="type")] = Cash()
    amount: Decimal = Decimal("1.10")
    ratio: float | None = None
    big: int = 2**80
    blob: bytes = b"text"
    secret: pydantic.SecretStr | None = None
    anything: Any = None


@trioqueue.job("aliased")
class Aliased(pydantic.BaseModel):
    inward: int = pydantic.Field(0, validation_alias="in")
    outward: int = pydantic.Field(0, serialization_alias="out")
    _cache: object = pydantic.PrivateAttr(default_factory=object)

    @pydantic.computed_field
    def total(self) -> int:
        return self.inward + self.outward


@trioqueue.job("pydantic_dataclass")
@pydantic.dataclasses.dataclass
class Checked:
    n: pydantic.PositiveInt = pydantic.Field(default=1)


@trioqueue.job("mixed")
@attrs.frozen
class Mixed:
    cards: list[Card]
    spare: Card | None
    line: Line


class Metres(float): ...


@trioqueue.job("ordinary")
@attrs.frozen
class Ordinary:
    either: list[Line | Card]
    length: float
    label: str


@pytest.mark.parametrize(
    "args",
    [
        Order(lines=(Line(Decimal("0.10")),)),
        Payment(method=Card(lastFour="9"), ratio=1e100, more="extra"),
        Aliased(**{"in": 1, "outward": 2}),
        Checked(3),
        Mixed([Card()], None, Line(Decimal(1))),
        Ordinary([Card(), Line(Decimal(1))], Metres(1.5), lazystr("label")),
    ],
    ids=["dataclass", "model", "aliases", "pydantic-dataclass", "mixed", "ordinary"],
)
async def test_args_arrive_equal(app, args):
    seen = []
    app.handler(type(args))(lambda job: seen.append(job.args))
    async with app.running(signals=False):
        await finish(app, args, max_attempts=1)
    if isinstance(args, Aliased):  # whose private attribute is its own
        assert [each.model_dump() for each in seen] == [args.model_dump()]
    else:
        assert seen == [args]


@pytest.mark.parametrize(
    ("args", "field"),
    [
        (Order(at=datetime(2030, 1, 1)), "Order.at"),  # noqa: DTZ001
        (Order(lines=[Line(Decimal(1))]), "Order.lines"),
        (Payment(at=datetime(2030, 1, 1)), "Payment.at"),  # noqa: DTZ001
        (Payment(blob=b"\xff"), "Payment.blob"),
        (Payment(ratio=math.nan), "Payment.ratio"),
        (Payment(secret="hunter2"), "Payment.secret"),
        (Payment(anything=uuid4()), "Payment.anything"),
        (Payment(anything=object()), "Payment.anything"),
        (Payment(more=uuid4()), "Payment.more"),
        (Payment(more="\0"), "Payment.more"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_change_on_the_way_is_refused_by_name(app, args, field):
    with pytest.raises(trioqueue.InvalidJob, match=field) as caught:
        app.sync.insert(args)
    assert "hunter2" not in str(caught.value)


async def test_a_stored_value_that_a_model_rejects_is_named_but_not_shown(app):
    old = trioqueue.job("model")(attrs.make_class("Old", {"amount": attrs.field(type=str)}))
    app.handler(Payment)(lambda job: None)
    async with app.running(signals=False):
        job = await finish(app, old("hunter2"), max_attempts=1)
    assert "amount" in job.errors[0].error
    assert "hunter2" not in job.errors[0].error + job.errors[0].traceback


@trioqueue.job("strict")
class Strict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    blob: bytes = b""
    _cache: int = 0


async def test_a_model_that_forbids_extras_survives_a_removed_field(app, make_app):
    earlier, fields = make_app(), {"gone": attrs.field(type=int)}
    earlier.handler(trioqueue.job("strict")(attrs.make_class("Earlier", fields)))(lambda job: None)
    async with earlier.running(signals=False):
        pass
    app.handler(Strict)(lambda job: job.args.blob.decode())
    async with app.running(signals=False):
        job = await finish(app, trioqueue.untyped("strict")(blob="kept", gone=1), max_attempts=1)
    assert job.result == "kept"


def test_what_a_model_would_lose_is_refused_with_a_remedy(app):
    cached = Strict()
    cached._cache = 1
    for args, remedy in (cached, "make them fields"), (Strict(blob=b"\xff"), "ser_json_bytes"):
        with pytest.raises(trioqueue.InvalidJob, match=remedy):
            app.sync.insert(args)
