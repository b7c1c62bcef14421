"""Which jobs a listing, a count or a bulk change takes."""

from collections.abc import Iterable, Mapping
from typing import TypedDict

from trioqueue.model.checks import check_known, check_text
from trioqueue.model.errors import InvalidJob
from trioqueue.model.options import Key, check_key
from trioqueue.model.states import State


class JobFilters(TypedDict, total=False):
    """A job must match all that are given. `state` is one state, or several."""

    state: State | str | Iterable[State | str] | None
    queue: str | None
    kind: str | None
    key: Key | None
    tag: str | None


def check_filters(filters: Mapping[str, object]) -> dict[str, object]:
    """The parameters of the `filters` query."""
    check_known(filters, JobFilters.__annotations__, "filter", InvalidJob)
    params: dict[str, object] = {"states": None, "live": True, "finished": True}
    for name in ("queue", "kind", "key", "tag"):
        check = check_key if name == "key" else check_text
        value = filters.get(name)
        params[name] = None if value is None else check(value, name, InvalidJob)
    if (wanted := filters.get("state")) is not None:
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
        names = [str(name).strip().lower() for name in (wanted if several else [wanted])]  # type: ignore[attr-defined]
        check_known(names, [state.value for state in State], "state", InvalidJob)
        finals = [State(name).is_final for name in names]
        params |= {"states": names, "live": not all(finals), "finished": any(finals)}
    return params
