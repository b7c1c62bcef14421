"""How a hint points at the items of a collection without quoting them. See `hints`."""

from collections.abc import Iterable, Sequence
from typing import Any

from trioqueue.model.args.jsonio import from_json, to_json

Hint = dict[str, Any]


def key_text(key: Any) -> str:
    """A dict's key, as JSON spells it."""
    if type(key) is str:
        return key
    try:
        spelt = to_json(key)
    except TypeError:  # only pydantic can write it
        return str(key)
    return str(from_json(spelt)) if spelt.startswith(b'"') else spelt.decode()


def ranks(keys: Iterable[Any]) -> list[int]:
    """The place of each key once they are sorted."""
    listed = list(keys)
    places = [0] * len(listed)
    for place, index in enumerate(sorted(range(len(listed)), key=listed.__getitem__)):
        places[index] = place
    return places


def pack(hints: list[Hint], order: Sequence[int] | None = None) -> Hint:
    """One hint for a collection's items, whose places are `order`."""
    if not any(hints):
        return {}
    if all(hint == hints[0] for hint in hints):
        return {"*": hints[0]}
    placed = sorted(zip(order or range(len(hints)), hints, strict=True))
    return {"size": len(hints), **{str(place): hint for place, hint in placed if hint}}


def item_hints(hint: Hint, part: str, size: int, order: Sequence[int] | None = None) -> list[Hint]:
    """Undoes `pack` on `hint[part]`. Places mean nothing once the size has changed."""
    packed = hint.get(part, {})
    if packed.get("size") != size:
        return [packed.get("*", {})] * size
    return [packed.get(str(place), {}) for place in order or range(size)]
