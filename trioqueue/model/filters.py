"""Which jobs a listing, a count or a bulk change takes."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from trioqueue.model.checks import check_id, check_known, check_text
from trioqueue.model.errors import InvalidJob
from trioqueue.model.options import Key, check_key
from trioqueue.model.states import FINAL_STATES, State


class JobFilters(TypedDict, total=False):
    """A job must match all that are given. `state` is one state, or several."""

    state: State | str | Iterable[State | str] | None
    queue: str | None
    kind: str | None
    key: Key | None
    tag: str | None
    #: The highest id.
    up_to: int | None


def check_filters(filters: Mapping[str, object]) -> dict[str, object]:
    """The parameters of the `filters` query."""
    check_known(filters, JobFilters.__annotations__, "filter", InvalidJob)
    up_to = filters.get("up_to")
    params: dict[str, object] = {"above": None}
    params["up_to"] = None if up_to is None else check_id(up_to, "up_to")
    for name in ("queue", "kind", "key", "tag"):
        check = check_key if name == "key" else check_text
        value = filters.get(name)
        params[name] = None if value is None else check(value, name, InvalidJob)
    states = parse_states(filters.get("state"))
    # A job that has fallen due is shown as available before it is stored as that.
    stored = states | ({State.SCHEDULED, State.RETRYABLE} if State.AVAILABLE in states else set())
    return params | {
        "queues": params["queue"] and [params["queue"]],
        "states": "{" + ",".join(states) + "}",
        "stored": "{" + ",".join(stored) + "}",
        "live": bool(states - FINAL_STATES),
        "finished": bool(states & FINAL_STATES),
    }


def no_later_than(params: Mapping[str, Any], id: int) -> dict[str, object]:
    """Narrows what `check_filters` gave to the jobs up to `id`."""
    return {**params, "up_to": id if params["up_to"] is None else min(params["up_to"], id)}


def parse_states(wanted: object) -> set[State]:
    if wanted is None:
        return set(State)
    several = wanted if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    names = [str(name).strip().lower() for name in several]
    check_known(names, [state.value for state in State], "state", InvalidJob)
    return set(map(State, names))
