"""Which jobs a listing, a count or a bulk change takes."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

import attrs

from trioqueue.model.checks import check_id, check_known, check_text
from trioqueue.model.errors import InvalidJob
from trioqueue.model.options import Key, check_key
from trioqueue.model.states import State, StateName

#: One state, or several.
States = State | StateName | Iterable[State | StateName]


class JobFilters(TypedDict, total=False):
    """The filters that the methods of `app.jobs` take. A job must match all that are given."""

    state: States | None
    queue: str | None
    kind: str | None
    key: Key | None
    tag: str | None
    ids: Iterable[int] | None
    #: The highest id.
    up_to: int | None


@attrs.frozen(kw_only=True)
class Selection:
    """Checked filters. `None` matches anything."""

    states: frozenset[State] = frozenset(State)
    queue: str | None = None
    kind: str | None = None
    key: str | None = None
    tag: str | None = None
    # In rising order.
    ids: tuple[int, ...] | None = None
    above: int | None = None
    up_to: int | None = None

    def no_later_than(self, id: int) -> Selection:
        return attrs.evolve(self, up_to=id if self.up_to is None else min(self.up_to, id))

    def later_than(self, id: int) -> Selection:
        return attrs.evolve(self, above=id)


def check_filters(filters: Mapping[str, object]) -> Selection:
    check_known(filters, JobFilters.__annotations__, "filter", InvalidJob)
    queue, kind, key, tag, ids, up_to = map(
        filters.get, ("queue", "kind", "key", "tag", "ids", "up_to")
    )
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable | None):
        raise InvalidJob(f"ids must be a list of job ids, not a {type(ids).__name__}")
    return Selection(
        states=parse_states(filters.get("state")),
        queue=None if queue is None else check_text(queue, "queue", InvalidJob),
        kind=None if kind is None else check_text(kind, "kind", InvalidJob),
        key=None if key is None else check_key(key, "key", InvalidJob),
        tag=None if tag is None else check_text(tag, "tag", InvalidJob),
        ids=None if ids is None else tuple(sorted({check_id(id, "each of ids") for id in ids})),
        up_to=None if up_to is None else check_id(up_to, "up_to"),
    )


def check_bulk_filters(filters: Mapping[str, object], everything: object) -> Selection:
    """Like `check_filters`, but refuses a `None` or no filter, which would change every job."""
    selection = check_filters(filters)
    for name, value in filters.items():
        if value is None:
            raise InvalidJob(f"{name} is None; give it a value, or leave it out to mean any")
    if not filters and everything is not True:
        raise InvalidJob("with no filter this would take every job; give one, or pass all=True")
    return selection


def parse_states(wanted: object) -> frozenset[State]:
    if wanted is None:
        return frozenset(State)
    several = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    names = [str(name).strip().lower() for name in several]
    check_known(names, [state.value for state in State], "state", InvalidJob)
    return frozenset(map(State, names))
