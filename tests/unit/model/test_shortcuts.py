"""The codec's quick paths accept, refuse and store just what its full check does."""

import dataclasses
import enum
import math
import random
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Literal, NamedTuple, TypedDict
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest

from trioqueue import InvalidJob
from trioqueue.model import codec as codec_module
from trioqueue.model.codec import Codec
from trioqueue.model.unique import Unique, unique_key_function

PARIS = ZoneInfo("Europe/Paris")
HOUR = timedelta(hours=1)
LIMIT = 2000


class Colour(enum.Enum):
    RED = "red"


class Status(enum.StrEnum):
    PAID = "paid"


class Access(enum.IntFlag):
    READ = 1


class Corner(enum.Enum):
    ORIGIN = (0, 0)


TIMES = [
    datetime(2030, 7, 1, tzinfo=UTC),
    datetime(2030, 7, 1, 1, 2, 3, 4, tzinfo=PARIS),
    datetime(2030, 7, 1, tzinfo=ZoneInfo("Asia/Kolkata")),
    datetime(2030, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    datetime(2030, 3, 31, 2, 30, tzinfo=PARIS),
    datetime(2030, 7, 1, tzinfo=UTC, fold=1),
    datetime(2030, 7, 1, tzinfo=timezone(HOUR)),
    datetime(2030, 7, 1, tzinfo=timezone(HOUR, "CET")),
    pydantic.TypeAdapter(datetime).validate_python("2030-07-01T00:00:00+01:00"),
    datetime.max.replace(tzinfo=UTC),
]
ODD_TIMES = [
    datetime(2030, 7, 1),  # noqa: DTZ001
    datetime(1890, 7, 1, tzinfo=PARIS),  # its offset has seconds
    datetime.min.replace(tzinfo=timezone(HOUR)),
    datetime.max.replace(tzinfo=timezone(-HOUR)),
]
# An annotation, its usual values, and those that lie near a limit.
LEAVES = [
    (str, ["", "é\n", "\\u0000"], ["\0", "\ud800", Status.PAID, "x" * LIMIT]),
    (int, [0, -7, 2**70], [True, 1.0, Access.READ]),
    (float, [1.5, -0.0], [1, math.nan, math.inf]),
    (bool, [True, False], [1]),
    (bytes, [b"ab"], [b"\xff", bytearray(b"a")]),
    (Decimal, [Decimal("1.10"), Decimal("1E+30")], [Decimal("NaN"), Decimal("Infinity"), 1, 0.1]),
    (Decimal | float, [Decimal(1), 1.0], [1]),
    (UUID, [UUID(int=1)], [str(UUID(int=1))]),
    (date, [date.min, date(2030, 1, 1)], TIMES),
    (datetime, TIMES, ODD_TIMES),
    (datetime, TIMES, ODD_TIMES),
    (datetime | int, [*TIMES, 1], ODD_TIMES),
    (pydantic.AwareDatetime, TIMES, ODD_TIMES),
    (Annotated[datetime, msgspec.Meta(tz=False)], ODD_TIMES[:1], TIMES),
    (time, [time(9), time(9, tzinfo=PARIS), time(9, tzinfo=UTC), time(9, fold=1)], []),
    (timedelta, [HOUR], [timedelta.max]),
    (Colour, [Colour.RED], ["red"]),
    (Access, [Access.READ], [Access(6), 1]),
    (Corner, [Corner.ORIGIN], []),
    (Literal["paid", "due"], ["paid", "due"], ["lost", Status.PAID]),
    (Literal[1, 2], [1, 2], [True, 3]),
    (Annotated[int, msgspec.Meta(gt=0), pydantic.Field(gt=0)], [1], [0]),
    (Any, [1, "a", {"a": [None]}], [(1,), {1: 2}, b"a", math.nan, Status.PAID, *TIMES]),
]


def draw_type(rng, depth):
    """An annotation, and a function that makes values for it."""
    if depth == 0:
        cls, usual, odd = rng.choice(LEAVES)
        return cls, lambda: rng.choice(usual if rng.random() < 0.93 else [*odd, *odd, None, "1"])
    cls, make = draw_type(rng, rng.randrange(depth))

    def some():
        return [make() for _ in range(rng.randrange(3))]

    collections = [
        (list[cls], some),
        (tuple[cls, ...], lambda: tuple(some())),
        (dict[str, cls], lambda: dict(zip(rng.sample("abc", 3), some(), strict=False))),
        (dict[int, cls], lambda: dict(enumerate(some()))),
        (cls | None, lambda: rng.choice([make(), None])),
    ]
    if depth == 1 and cls is not Any and cls is not bytes:
        collections += [
            (frozenset[cls], lambda: frozenset(some())),
            (dict[cls, int], lambda: dict.fromkeys(some(), 1)),
        ]
    return rng.choice(collections) if rng.random() < 0.5 else draw_record(rng, depth)


def draw_record(rng, depth):
    (a, make_a), (b, make_b) = (draw_type(rng, rng.randrange(depth)) for _ in "ab")
    fields = [("a", a), ("b", b)]

    def forget(self):
        self.b = None

    def model(**options):
        return pydantic.create_model("Model", a=(a, ...), b=(b, pydantic.Field(None, **options)))

    def data(*more, **namespace):
        return dataclasses.make_dataclass("Data", [*fields, *more], namespace=namespace)

    def frozen(**options):
        return attrs.make_class(
            "Attrs", {"a": attrs.field(type=a), "b": attrs.field(type=b, **options)}
        )

    cls = rng.choice(
        [
            *[model, data, frozen] * 3,
            lambda: model(exclude=True),
            lambda: frozen(eq=False, validator=lambda *_: None),
            lambda: data(__post_init__=forget),
            # Its own `__eq__` is not believed, because it holds a time.
            lambda: data(("at", datetime, TIMES[0]), __post_init__=forget, __eq__=lambda *_: True),
            lambda: msgspec.defstruct("Struct", fields),
            lambda: NamedTuple("Pair", fields),
            lambda: TypedDict("Keys", dict(fields), total=False),
        ]
    )()

    def make():
        given = {"a": make_a(), "b": make_b()}
        if issubclass(cls, pydantic.BaseModel | dict) and rng.random() < 0.3:
            del given[rng.choice("ab") if issubclass(cls, dict) else "b"]
        value = getattr(cls, "model_construct", cls)(**given)
        if hasattr(cls, "__post_init__"):
            value.b = given["b"]
        return value

    return cls, make


class FullCheck(Codec):
    """A codec that takes no value for exact."""

    def _signature(self, value):
        return None


def outcome(function, *args):
    try:
        return function(*args)
    except InvalidJob as error:
        return str(error)


def one_by_one(codec, values):
    return [codec.encode(value, LIMIT) for value in values], list(map(codec.hints, values))


@pytest.mark.parametrize("seed", range(4))
def test_quick_paths_accept_and_store_what_the_full_check_does(seed):
    rng = random.Random(seed)
    accepted = refused = 0
    for _ in range(60):
        try:
            cls, make = draw_record(rng, rng.randrange(1, 4))
        except pydantic.PydanticUserError:  # pydantic cannot hold one of the fields
            continue
        quick, full = Codec(cls, "args"), FullCheck(cls, "args")
        for _ in range(12):
            values = [make() for _ in range(rng.randrange(1, 4))]
            expected = outcome(one_by_one, full, values)
            assert outcome(quick.encode_all, values, LIMIT) == expected, values
            assert outcome(one_by_one, quick, values) == expected, values
            refused += isinstance(expected, str)
            accepted += not isinstance(expected, str)
    assert min(accepted, refused) > 100


@pytest.mark.parametrize("at", ODD_TIMES[2:])
def test_a_time_that_utc_cannot_hold_is_stored_and_has_a_unique_key(at):
    order = Order(UUID(int=1), at, {})
    codec = FullCheck(Order, "args")
    assert codec.decode(codec.encode(order, LIMIT)) == order
    key = unique_key_function(Unique(), "order", ["at"])
    assert key(order) != key(Order(order.id, TIMES[0], {}))


def test_a_time_that_would_lose_its_zone_is_refused_whatever_the_machines_zone():
    class Local(pydantic.BaseModel):
        at: Annotated[datetime, pydantic.AfterValidator(lambda at: at.replace(tzinfo=None))]

    local = Local.model_construct(at=datetime(2030, 1, 1, tzinfo=UTC).astimezone())
    with pytest.raises(InvalidJob, match=r"args\.at would arrive with another value"):
        Codec(Local, "args").encode(local, LIMIT)


@attrs.frozen
class Line:
    price: Decimal
    colour: Colour | None


@dataclasses.dataclass
class Order:
    id: UUID
    at: datetime
    lines: dict[str, list[Line]]


class Visit(pydantic.BaseModel):
    at: pydantic.AwareDatetime
    then: list["Visit"] = []


@pytest.mark.parametrize(
    "value",
    [
        Order(UUID(int=1), TIMES[1], {"a": [Line(Decimal(1), Colour.RED)]}),
        Visit(at=TIMES[1], then=[Visit(at=TIMES[0])]),
    ],
)
def test_usual_args_are_not_walked_once_one_like_them_has_been(value, monkeypatch):
    codec = Codec(type(value), "args")
    [encoded], [hints] = codec.encode_all([value], LIMIT)
    for name in ("leaves", "difference", "describe"):
        monkeypatch.delattr(codec_module, name)
    assert codec.encode_all([value] * 2, LIMIT) == ([encoded] * 2, [hints] * 2)
