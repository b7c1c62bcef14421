"""What is decoded with its hints cannot be told from what was sent."""

import contextlib
import dataclasses
import enum
import itertools
import json
import random
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import msgspec
import pydantic
import pytest
from django.utils.functional import lazy
from django.utils.safestring import SafeString

from trioqueue import InvalidJob
from trioqueue.model.codec import Codec
from trioqueue.model.steps import result_codec

T = TypeVar("T")
PARIS = ZoneInfo("Europe/Paris")
NOON = datetime(2030, 7, 1, 12, tzinfo=PARIS)
REPEATED = datetime(2030, 10, 27, 2, 30, tzinfo=PARIS, fold=1)
SKIPPED = datetime(2030, 3, 31, 2, 30, tzinfo=PARIS)
LIMIT = 2**20

type Json = bool | int | float | str | list[Json] | dict[str, Json] | None
type Pair[T] = tuple[T, T]


class Status(enum.StrEnum):
    PAID = "paid"


class Level(enum.IntEnum):
    HIGH = 3


class Metres(float): ...


class Count(int): ...


class Stamp(datetime): ...


class Point(NamedTuple):
    x: int
    y: int


@attrs.frozen
class Cat:
    name: str


@dataclasses.dataclass(frozen=True)
class Dog:
    name: str


class Fish(msgspec.Struct, frozen=True, rename="upper"):
    name: str
    fins: int | msgspec.UnsetType = msgspec.UNSET


class Patch(pydantic.BaseModel):
    name: str | None = None
    email: str | None = None


class Rename(Patch): ...


class Open(pydantic.BaseModel, extra="allow"):
    n: float = 0


@attrs.frozen
class Add:
    left: "Add | Mul | int"
    right: "Add | Mul | int"


@attrs.frozen
class Mul:
    left: "Add | Mul | int"
    right: "Add | Mul | int"


@attrs.frozen
class Box(Generic[T]):
    item: T


@dataclasses.dataclass
class DataBox(Generic[T]):
    item: T


class StructBox(msgspec.Struct, Generic[T], frozen=True):
    item: T


class TupleBox(NamedTuple, Generic[T]):
    item: T


class DictBox(TypedDict, Generic[T]):
    item: T


class ModelBox(pydantic.BaseModel, Generic[T]):
    item: T
    spare: int = 0


@pydantic.dataclasses.dataclass
class CheckedBox(Generic[T]):
    item: T


def portrait(value):
    """All that a handler could see of a value."""
    if isinstance(value, pydantic.BaseModel):
        inner = portrait(dict(value)), value.model_fields_set
    elif isinstance(value, dict | frozendict):
        inner = portrait(list(value.items())), getattr(value, "default_factory", None)
    elif isinstance(value, list | tuple):
        inner = list(map(portrait, value))
    elif isinstance(value, Set):
        inner = sorted(repr(portrait(item)) for item in value)
    else:
        inner = portrait(value.item) if hasattr(value, "item") else repr(value)
    return type(value), inner


def deliver(annotation, value, reader=None):
    codec = Codec(annotation, "args")
    encoded, hints = codec.encode(value, LIMIT), codec.hints(value)
    assert codec.encode_all([value, value], LIMIT) == ([encoded] * 2, [hints] * 2)
    assert codec.may_need_hints or hints is None
    return Codec(reader or annotation, "args").decode(encoded, hints)


def moved():
    ordered = OrderedDict(a=1, b=2, c=3)
    ordered.move_to_end("a")
    return ordered


# Those that pydantic can hold too.
COMMON = [
    (datetime, NOON),
    (datetime, REPEATED),
    (datetime, SKIPPED),
    (datetime, NOON.astimezone(UTC)),
    (datetime, NOON.astimezone(timezone(timedelta(hours=-5), "EST"))),
    (datetime | None, None),
    (time, time(9, tzinfo=PARIS)),
    (time, time(2, 30, fold=1)),
    (Decimal, Decimal("1.100")),
    (float, -0.0),
    (int, 7),
    (Patch, Patch(name="new")),
    (Patch, Patch(name="new", email=None)),
    (Open, Open(status=Status.PAID, other=1)),
    (Patch | Rename, Rename(email="e")),
    (Patch | Rename, Patch()),
    (list[Patch] | list[Rename], [Rename()]),
    (UUID | str, str(UUID(int=1))),
    (str | UUID, UUID(int=1)),
    (date | datetime, REPEATED),
    (date | datetime, date(2030, 1, 1)),
    (str | Status, Status.PAID),
    (dict[datetime, int], {NOON: 1, REPEATED: 2}),
    (frozenset[datetime], frozenset({NOON, REPEATED, datetime(2030, 1, 1, tzinfo=UTC)})),
    (dict[str, int], {"b": 1, "a": 2}),
    (Any, {"b": [Status.PAID, 1.0, Level.HIGH, Metres(2)], "a": OrderedDict(z=1)}),
    (Sequence[int], (1, 2)),
]
CASES = [
    *COMMON,
    (float, 1),
    (Decimal, 1),
    (float, Metres(1.5)),
    (Metres, Metres(1.5)),
    (int, Count(2)),
    (int, Level.HIGH),
    (str, Status.PAID),
    (str | None, SafeString("<b>")),
    (Literal["paid"], Status.PAID),
    (NewType("Name", str), Status.PAID),
    (bytes, bytearray(b"x")),
    (set[int], frozenset({1})),
    (tuple[int, int], Point(1, 2)),
    (dict[str, int], {Status.PAID: 1, "other": 2}),
    (dict[str, int], moved()),
    (dict[str, int], Counter("aab")),
    (dict[str, list[int]], defaultdict(list, a=[1])),
    (frozendict[str, datetime], frozendict(b=NOON, a=REPEATED)),
    (frozendict[int, Cat | Dog], frozendict({2: Dog("d"), 1: Cat("c")})),
    (Mapping[str, datetime], frozendict(a=NOON)),
    (Pair[datetime], (NOON, REPEATED)),
    (Cat | Dog | Fish, Cat("c")),
    (Cat | Dog | Fish, Dog("d")),
    (Cat | Dog | Fish, Fish("f")),
    (Cat | Patch | None, Patch(name="p")),
    (Cat | dict[str, str], {"name": "n"}),
    (Box[Cat] | Box[Dog], Box(Dog("d"))),
    (list[int] | tuple[int, ...], (1,)),
    (frozenset[Cat | Dog], frozenset({Cat("a"), Dog("b"), Cat("c")})),
    (dict[int, Cat | Dog], {10: Dog("a"), 9: Cat("a")}),
    (Add | Mul, Mul(Add(1, Mul(2, 3)), 4)),
]


@pytest.mark.parametrize(("annotation", "value"), CASES)
def test_a_value_arrives_as_it_was_sent(annotation, value):
    assert portrait(deliver(annotation, value)) == portrait(value)


def test_inside_itself_an_alias_holds_only_plain_json():
    value = {"a": [1, {"b": None}, Status.PAID]}
    assert portrait(deliver(Json, value)) == portrait(value)

    type Tree = Cat | list[Tree]
    assert deliver(Tree, Cat("c")) == Cat("c")
    with pytest.raises(InvalidJob, match=r"args\[0\] is of type Cat, but would arrive as dict"):
        deliver(Tree, [Cat("c")])


WRAPPERS = [
    lambda cls, value: (list[cls], [value, value]),
    lambda cls, value: (tuple[int, cls], (1, value)),
    lambda cls, value: (dict[str, cls | None], {"z": value, "a": None}),
    lambda cls, value: (Box[cls], Box(value)),
    lambda cls, value: (DataBox[cls], DataBox(value)),
    lambda cls, value: (StructBox[cls], StructBox(value)),
    lambda cls, value: (TupleBox[cls], TupleBox(value)),
    lambda cls, value: (DictBox[cls], {"item": value}),
    lambda cls, value: (CheckedBox[cls], CheckedBox(value)),
    lambda cls, value: (Box[cls] | DataBox[cls], DataBox(value)),
]
MODEL_WRAPPERS = [
    *WRAPPERS[:3],
    lambda cls, value: (ModelBox[cls], ModelBox[cls](item=value)),
    lambda cls, value: (pydantic.RootModel[cls], pydantic.RootModel[cls](value)),
]


@pytest.mark.parametrize("seed", range(6))
def test_a_value_arrives_as_it_was_sent_however_it_is_nested(seed):
    rng = random.Random(seed)
    for _ in range(100):
        if rng.random() < 0.4:
            case = rng.choice(COMMON)
            for wrap in [*rng.choices(MODEL_WRAPPERS, k=rng.randrange(3)), MODEL_WRAPPERS[3]]:
                case = wrap(*case)
        else:
            case = rng.choice(CASES)
        for wrap in rng.choices(WRAPPERS, k=rng.randrange(4)):
            case = wrap(*case)
        assert portrait(deliver(*case)) == portrait(case[1]), case


@pytest.mark.parametrize(
    ("annotation", "value", "stored"),
    [
        (Patch, Patch(name="secret"), '{"unset":["email"]}'),
        (Box[datetime], Box(REPEATED), '{"fields":{"item":{"fold":1,"zone":"Europe/Paris"}}}'),
        (time, time(tzinfo=timezone(timedelta(hours=1), "CET")), '{"offset":"CET"}'),
        (list[Cat | Dog], [Dog("a"), Dog("b")], '{"items":{"*":{"member":"Dog"}}}'),
        (list[Cat] | list[Dog], [Dog("a")], '{"member":"list[Dog]"}'),
        (dict[str, float], {"z": 1, "a": 1.0}, '{"items":{"size":2,"1":{"class":"builtins:int"}}}'),
        (dict[float, int], {1: 1}, '{"keys":{"*":{"class":"builtins:int"}}}'),
        (dict, defaultdict(list), '{"factory":"list"}'),
        (dict, moved(), '{"order":[1,2,0],"class":"collections:OrderedDict"}'),
        (
            Open,
            Open(n=1, secret=Counter()),
            '{"extras":{"items":{"*":{"class":"collections:Counter"}}}}',
        ),
        (Box[datetime], Box(NOON.astimezone(UTC)), None),
        (Patch, Patch(name="a", email="b"), None),
        (Box[dict[str, Any]], Box({"a": [1, 2.0, None]}), None),
    ],
)
def test_the_stored_format_stays(annotation, value, stored):
    codec = Codec(annotation, "args")
    assert codec.hints(value) == stored
    assert portrait(codec.decode(codec.encode(value, LIMIT), stored)) == portrait(value)


def test_without_hints_json_is_read_as_it_stands():
    assert Codec(Patch, "args").decode('{"name":"a","email":null}').model_fields_set == {
        "name",
        "email",
    }
    assert Codec(datetime, "args").decode('"2030-07-01T12:00:00+02:00"').tzname() == "UTC+02:00"


def test_without_hints_a_union_is_the_member_that_fits_best():
    aged = attrs.make_class("Aged", {"name": attrs.field(), "age": attrs.field(default=0)})
    decode = Codec(aged | Cat | Dog | Fish, "args").decode
    assert decode('{"name":"a"}') == Cat("a")
    assert decode('{"name":"a","age":2}') == aged("a", 2)
    assert decode('{"NAME":"a"}') == Fish("a")
    assert decode('{"name":"a"}', '{"member":"Fish"}') == Cat("a")


def test_a_fault_deep_in_unions_is_found_quickly_and_named():
    deep = '{"right":1,"left":' * 60 + '"secret"' + "}" * 60
    with pytest.raises(InvalidJob, match=r"args\.left\.left") as caught:
        Codec(Add | Mul, "args").decode(deep)
    assert "secret" not in str(caught.value)


def test_unions_nest_as_deeply_as_args_may():
    value = 1
    for _ in range(99):
        value = Mul(value, 1)
    assert deliver(Add | Mul, value) == value


def test_a_value_of_any_other_type_is_refused_or_arrives_equal():
    for (annotation, _), (_, value) in itertools.product(CASES, repeat=2):
        with contextlib.suppress(InvalidJob):
            received = deliver(annotation, value)
            assert received == value or portrait(received) == portrait(value)


def test_a_class_with_a_union_is_built_and_checked_like_any_other():
    @attrs.frozen
    class Home:
        pets: Annotated[list[Cat | Dog], msgspec.Meta(max_length=1)]
        rooms: int = attrs.field(default=1, validator=attrs.validators.gt(0))
        notes: list[str] = attrs.Factory(list)

    decode = Codec(Home, "Home").decode
    assert decode('{"pets":[],"gone":1}') == Home([])
    for stored, fault in [
        ("{}", "missing required field `pets`"),
        ('{"pets":[{"name":"a"},{"name":"b"}]}', "length <= 1"),
        ('{"pets":[],"rooms":-5}', "checking rooms raised ValueError"),
    ]:
        with pytest.raises(InvalidJob, match=fault):
            decode(stored)


def test_hints_survive_a_class_that_has_changed():
    old = pydantic.create_model("M", gone=(datetime, NOON), at=(datetime, ...), b=(int, 0))
    new = pydantic.create_model("M", added=(int, 1), b=(int, 0), at=(datetime, ...))
    received = deliver(old, old(at=NOON), reader=new)
    assert (received.model_fields_set, received.at.tzinfo) == ({"at"}, PARIS)
    assert deliver(Box[datetime], Box(NOON), reader=Box[str]) == Box(NOON.isoformat())


@pytest.mark.parametrize("zone", ["Mars/Olympus", "../nowhere", "Asia/Tokyo", 5])
def test_a_zone_that_is_unknown_or_has_another_offset_is_ignored(zone):
    received = Codec(datetime, "at").decode(f'"{NOON.isoformat()}"', json.dumps({"zone": zone}))
    assert received.isoformat() == NOON.isoformat()


def test_the_hints_of_another_value_never_fail_a_job():
    codecs = [(Codec(Box[cls], "args"), Box(value)) for cls, value in CASES]
    broken = ["", "[]", "{", '{"fields":1}', '{"fields":{"item":{"items":[],"class":3}}}']
    strays = {codec.hints(value) for codec, value in codecs} | set(broken)
    for codec, value in codecs:
        encoded = codec.encode(value, LIMIT)
        for hints in strays:
            assert type(codec.decode(encoded, hints)) is Box


def test_a_hint_never_changes_a_shared_default():
    default = Patch(name="a", email="b")
    holder = attrs.make_class("Holder", {"patch": attrs.field(default=default)})
    holder.__annotations__ = {"patch": Patch}
    Codec(holder, "args").decode("{}", '{"fields":{"patch":{"unset":["name"]}}}')
    assert default.model_fields_set == {"name", "email"}


class Noisy(str):
    made = 0

    def __init__(self, text):
        Noisy.made += 1


def test_a_hint_runs_no_constructor():
    received = Codec(str, "args").decode('"a"', json.dumps({"class": f"{__name__}:Noisy"}))
    assert (type(received), Noisy.made) == (str, 0)


def test_lazy_text_and_subclasses_of_times_arrive_as_what_they_mean():
    text = lazy(lambda words: words, str)
    assert portrait(deliver(Box[str], Box(text("hi")))) == portrait(Box("hi"))
    assert deliver(Any, {text("key"): [text("hi")]}) == {"key": ["hi"]}
    assert deliver(ModelBox[Any], ModelBox[Any](item=text("hi"))).item == "hi"
    assert repr(deliver(datetime, Stamp(2030, 7, 1, 12, tzinfo=PARIS))) == repr(NOON)
    with pytest.raises(InvalidJob, match=r"args\.item holds NUL"):
        deliver(Box[str], Box(text("\0")))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (float, float("nan")),
        (float, Metres("inf")),
        (int, True),
        (str, 1),
        (Patch, Rename()),
        (Cat | Dog, Fish("f")),
        (list[int], (1,)),
        (Any, (1,)),
        (Annotated[int, msgspec.Meta(gt=0)], 0),
        (date | datetime, NOON.replace(tzinfo=None)),
    ],
)
def test_what_would_arrive_changed_is_still_refused(annotation, value):
    with pytest.raises(InvalidJob, match=r"args\.item"):
        Codec(Box[annotation], "args").encode_all([Box(value)] * 2, LIMIT)


def test_a_value_that_an_enum_lacks_is_not_quoted():
    with pytest.raises(InvalidJob, match=r"Invalid enum value - at `args\.item`"):
        Codec(Box[Status], "args").decode('{"item":"secret"}')


def test_a_step_may_have_an_annotation_that_is_not_hashable():
    def step() -> Annotated[int, {"unit": "m"}]: ...

    assert result_codec(step, "measure").encode(1, LIMIT) == b"1"
