"""A unique key covers all that is stored, and is what 0.1.0 made wherever that was right."""

import enum
import itertools
import random
from collections import OrderedDict, deque
from datetime import UTC, datetime, time
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest

from trioqueue.model.unique import Unique, unique_key_function
from trioqueue.model.values import field_names

NOON = datetime(2030, 7, 1, 12, tzinfo=ZoneInfo("Europe/Paris"))


def key(args, fields=None):
    return unique_key_function(Unique(fields), "kind", field_names(type(args)))(args)


class Status(enum.StrEnum):
    PAID = "paid"


@attrs.frozen
class Holder:
    value: Any


class Model(pydantic.BaseModel, extra="allow"):
    a: Any
    b: int | None = None
    tags: list[str] = pydantic.Field(default_factory=lambda: ["new"])


class Cat(pydantic.BaseModel):
    name: str


class Dog(pydantic.BaseModel):
    name: str


class Home(pydantic.BaseModel):
    pet: Cat | Dog
    id: str | UUID = ""


class Start(msgspec.Struct, tag=True):
    n: int


class Stop(msgspec.Struct, tag=True):
    n: int | msgspec.UnsetType = msgspec.UNSET


@attrs.frozen
class Command:
    action: Start | Stop
    pets: tuple[Cat | Dog, ...] = ()


class Traced(pydantic.BaseModel):
    id: UUID = pydantic.Field(default_factory=uuid4)


OLD = [
    Holder([1, "a", None, True, 1.5, 2.0, Decimal("1.10"), NOON, time(9), b"x", Path("a")]),
    Holder({"b": {3, 1}, "a": Status.PAID}),
    Holder(Start(1)),
    Model(a=1),
    Model(a=Model(a=1), b=2, tags=[]),
    Home(pet=Cat(name="a"), id="text"),
    Traced(id=UUID(int=1)),
]


def test_keys_are_those_that_0_1_0_made():
    assert [*map(key, OLD), key(Model(a=1, b=None, more=2), ["a"])] == [
        "743b7e00da1e426bd195b9295f6c6e24",
        "84c05ab947a352c1706d8e8ed2e1d429",
        "c544d725badc5a120d36967524cd13a6",
        "03cc9cc77f240ad5f96893e89a47bf73",
        "1ceee80c5257192fde89762d8bc8c198",
        "b983e0e44a6533f88cf4f33daeb9b5f0",
        "ad4aa4abf4e25d126319f6043dc24f5d",
        "6f591d80a17d55c5713267992ed84469",
    ]


@pytest.mark.parametrize(
    "values",
    [
        [Model(a=1), Model(a=1, order=1), Model(a=1, order=2), Model(a=1, other=1)],
        [
            Model(a=1),
            Model(a=1, b=None),
            Model(a=1, tags=["new"]),
            Model(a=1, b=None, tags=["new"]),
        ],
        [Holder([Model(a=1)]), Holder([Model(a=1, order=1)]), Holder([Model(a=1, b=None)])],
        [Home(pet=Cat(name="a")), Home(pet=Dog(name="a"))],
        [Home(pet=Cat(name="a"), id=each) for each in (UUID(int=1), str(UUID(int=1)))],
        [Command(Start(1)), Command(Stop(1)), Command(Stop())],
        [
            Command(Start(1), pets)
            for pets in itertools.product([Cat(name="a"), Dog(name="a")], repeat=2)
        ],
        [Holder(time(9, tzinfo=zone)) for zone in (None, NOON.tzinfo, ZoneInfo("Asia/Tokyo"))],
        [Model(a=each) for each in (IPv4Address(1), pydantic.AnyUrl("a://b"), deque([1]))],
    ],
)
def test_args_that_a_handler_can_tell_apart_have_different_keys(values):
    assert len(set(map(key, values))) == len(values)


def test_only_the_chosen_fields_count():
    assert key(Model(a=1, b=None), ["b"]) != key(Model(a=1), ["b"])
    assert key(Model(a=1, b=None, more=1), ["a"]) == key(Model(a=1), ["a"])
    assert key(Home(pet=Dog(name="a")), ["id"]) == key(Home(pet=Cat(name="a")), ["id"])


class Metres(float): ...


def test_the_spelling_of_equal_args_makes_no_difference():
    spellings = [
        [1, 1.0, Metres(1)],
        [NOON, NOON.astimezone(UTC)],
        ["paid", Status.PAID],
        [{"a": 1, "b": 2}, OrderedDict(b=2.0, a=1)],
    ]
    rng = random.Random(1)

    def draw():
        extras = [(f"x{n}", rng.choice(each)) for n, each in enumerate(spellings)]
        rng.shuffle(extras)
        return Model(a=[rng.choice(each) for each in spellings], **dict(extras))

    assert len({key(draw()) for _ in range(100)}) == 1
