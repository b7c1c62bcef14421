"""A class's shape names all that it reads, and `unknown_in` finds what it does not."""

import dataclasses
import enum
import json
import random
from typing import Any, Literal, NamedTuple, TypedDict

import attrs
import msgspec
import pydantic
import pytest

from trioqueue.model.shapes import Unknown, path_of, shape_of, unknown_in


def record(name="Args", /, **fields):
    return dataclasses.make_dataclass(name, fields.items())


class Status(enum.Enum):
    PAID = "paid"


class Lenient(enum.Enum):
    OTHER = "other"

    @classmethod
    def _missing_(cls, value):
        return cls.OTHER


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Place(TypedDict):
    x: int


class Pair(NamedTuple):
    place: Place


class Card(msgspec.Struct, tag="card", rename="camel"):
    last_four: str


class Cash(msgspec.Struct, tag="cash"): ...


class Line(pydantic.BaseModel):
    sku: str = pydantic.Field(alias="SKU")
    size: Literal["s", 1, None] = None


class Open(pydantic.BaseModel, extra="allow"):
    line: Line


@attrs.frozen
class Order:
    status: Status
    lenient: Lenient
    access: Access
    lines: list[Line]
    by_status: dict[Status, Place]
    pair: Pair
    paid: Card | Cash | None
    open: Open
    loose: dict[str, Any]


@attrs.frozen
class Tree:
    status: Status
    children: "list[Tree]"


def test_names_are_every_path_and_value():
    names = """
        status status=paid lenient lenient=other access access=1 access=2 lines lines[].sku
        lines[].SKU lines[].size lines[].size=s lines[].size=1 by_status by_status{key}=paid
        by_status{}.x pair pair[0] pair[0].x paid paid.type paid.type=card paid.type=cash
        paid.lastFour open open.line open.line.sku open.line.SKU open.line.size open.line.size=s
        open.line.size=1 loose
    """
    assert shape_of("order", Order).names == set(names.split())


@pytest.mark.parametrize(
    ("data", "fields", "values"),
    [
        ({"status": "paid", "access": 3, "lenient": "new", "loose": {"a": {"b": 1}}}, "", ""),
        ({"lines": [{"SKU": "a", "size": None}], "open": {"more": 1}, "paid": None}, "", ""),
        ({"status": [], "lines": 5, "paid": {"type": "card", "lastFour": "1"}}, "", ""),
        ({"cents": 1, "status": "refunded"}, "cents", "status=refunded"),
        ({"lines": [{"sku": "a"}, {"n": {"deep": 1}, "size": 2}]}, "lines[].n", "lines[].size=2"),
        ({"access": 13}, "", "access=4 access=8"),
        ({"by_status": {"new": {"y": 1}}}, "by_status{}.y", "by_status{key}=new"),
        ({"pair": [{"y": 1}, 2]}, "pair[0].y pair[1]", ""),
        ({"paid": {"type": "cash", "lastFour": "1"}}, "paid.lastFour", ""),
        ({"paid": {"type": "cheque"}}, "", "paid.type=cheque"),
        ({"open": {"line": {"n": 1}}}, "open.line.n", ""),
    ],
)
def test_what_a_class_would_drop_or_lacks_is_found(data, fields, values):
    expected = Unknown(frozenset(fields.split()), frozenset(values.split()))
    assert unknown_in(Order, json.dumps(data)) == (expected if fields or values else None)


@pytest.mark.parametrize("text", ["", "{", '{"new":1,', "[1]", "null", b"\xff", "[" * 100_000])
def test_malformed_json_has_nothing_unknown(text):
    assert unknown_in(Order, text) is None


def test_a_recursive_class_is_named_once():
    assert shape_of("tree", Tree).names == {"status", "status=paid", "children"}
    deep = '{"children":[{"children":[{"new":1,"status":"lost"}]}]}'
    assert unknown_in(Tree, deep) == Unknown(frozenset({"new"}), frozenset({"status=lost"}))


def test_classes_that_all_hold_each_other_have_few_names():
    classes = [record(f"C{n}", **{f"f{m}": int for m in range(15)}) for n in range(15)]
    for cls in classes:
        cls.__annotations__.update({f"f{m}": other | None for m, other in enumerate(classes)})
    assert len(shape_of("web", classes[0]).names) == 15 * 15


def test_a_version_follows_what_is_read_and_nothing_else():
    def version(cls, kind="k"):
        return shape_of(kind, cls).version

    base = version(record(a=int, b=list[Place] | None))
    assert base == -1490553136
    assert version(record("Renamed", b=None | list[record(x=int)], a=int)) == base
    others = [
        version(record(a=int, b=list[Place] | None), kind="other"),
        version(record(a=str, b=list[Place] | None)),
        version(record(a=int, b=list[Place])),
        version(record(a=int, b=list[record(x=float)] | None)),
        version(pydantic.create_model("M", a=(int, 0), b=(list[record(x=int)] | None, ...))),
    ]
    assert len({base, *others}) == 6


def test_a_path_holds_no_value():
    assert path_of("lines[].note=a=b.c") == "lines[].note"
    assert path_of("lines[].sku") == "lines[].sku"


def _draw(rng, depth):
    """An old annotation, a newer one, and JSON that uses all of the newer one."""
    kind = rng.randrange(6 if depth else 2)
    if kind == 0:
        return int, int, 1
    if kind == 1:
        return rng.choice([Literal["a"], Literal["a", "b"]]), Literal["a", "b"], "b"
    old, new, data = _draw(rng, depth - 1)
    if kind == 2:
        return list[old], list[new], [data]
    if kind == 3:
        return dict[str, old] | None, dict[str, new] | None, {"key": data}
    added = {"added": int} if rng.random() < 0.5 else {}
    make = rng.choice([record, lambda **fields: pydantic.create_model("M", **fields)])
    return make(kept=old), make(kept=new, **added), {"kept": data, **dict.fromkeys(added, 1)}


def test_what_an_old_class_does_not_know_is_what_the_new_one_added():
    rng = random.Random(1)
    for _ in range(200):
        old, new, data = _draw(rng, 4)
        old, new, text = record(top=old), record(top=new), json.dumps({"top": data})
        unknown = unknown_in(old, text)
        added = shape_of("k", new).names - shape_of("k", old).names
        assert (unknown.fields | unknown.values if unknown else set()) == added
        assert unknown_in(new, text) is None
