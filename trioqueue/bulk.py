"""A change to many jobs that someone is asked about first.

`count` notes which jobs match, and in which state. The change then takes only those, however long
the answer was in coming.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum
from typing import Any

import attrs

from trioqueue import App, JobNotFound, State
from trioqueue.model.filters import parse_states
from trioqueue.model.messages import delivery_queue
from trioqueue.model.omitted import OMITTED
from trioqueue.model.states import FINAL_STATES
from trioqueue.store import topics

_JOBS_AT_ONCE = 2_000
_UNFINISHED = frozenset(State) - FINAL_STATES
_WAITING = [State.PENDING, State.SCHEDULED, State.RETRYABLE]
_ACTIVE = [State.AVAILABLE, State.RUNNING]
_FINISHED = [State.COMPLETED, State.DISCARDED, State.CANCELLED]
# The order in which jobs move, so that one that moves on during a count is met again.
_LIFE = _WAITING + _ACTIVE + _FINISHED
# The states that each action changes, in the order in which it takes them. A job is revived before
# the dependants that its end cancelled, and deleted after those that its loss would cancel.
_TAKEN = {
    "retry": _FINISHED + _WAITING,
    "replay": [State.DISCARDED],
    "cancel": _WAITING + _ACTIVE,
    "delete": _LIFE,
}

# The ids of jobs, rising, by the state that they were seen in.
Counted = Mapping[State, list[int]]


class Reason(Enum):
    """Why a job that was counted was left alone. Each value follows a number."""

    CHANGED = "had changed state"
    GONE = "had been deleted or pruned"
    DUPLICATE = "had an unfinished duplicate"
    PENDING = "still had to wait for dependencies"
    STOPPING = "had been cancelled already"


@attrs.define
class Report:
    """What became of the jobs that were counted."""

    changed: int = 0
    left: Counter[Reason] = attrs.Factory(Counter)

    def sentences(self, done: str, noun: str = "job") -> str:
        text = f"{done} {self.changed:,} {noun}{'' if self.changed == 1 else 's'}."
        if reasons := [f"{self.left[why]:,} {why.value}" for why in Reason if self.left[why]]:
            text += f" Left {self.left.total():,} alone: {', '.join(reasons)}."
        return text


def states_taken(action: str, filters: Mapping[str, Any]) -> list[State]:
    """Those of the filters' states in which `action` does something."""
    wanted = parse_states(filters.get("state"))
    return [state for state in _LIFE if state in wanted and state in _TAKEN[action]]


async def count(app: App, action: str, filters: Mapping[str, Any]) -> Counted:
    """The jobs that `action` would take now, each under the last state that it was seen in."""
    await app.jobs.list(limit=1, **filters)  # a bad filter is an error even if no state is taken
    found = {
        state: await app.jobs.ids(**{**filters, "state": state})
        for state in states_taken(action, filters)
    }
    found = {state: ids for state, ids in found.items() if ids}
    if len(found) > 1:
        seen: set[int] = set()
        for state in reversed(found):
            found[state] = [id for id in found[state] if id not in seen]
            seen.update(found[state])
    return {state: ids for state, ids in found.items() if ids}


def total(counted: Counted) -> int:
    return sum(map(len, counted.values()))


async def change(app: App, action: str, counted: Counted) -> Report:
    """Retry, cancel or delete those that are still as they were counted."""
    change_many = getattr(app.jobs, f"{action}_many")
    return await _apply(app, action, counted, lambda ids, state: change_many(ids=ids, state=state))


async def replay(app: App, topic: str, subscription: str, counted: Counted) -> Report:
    """Replay those that are still dead letters."""
    queue = delivery_queue(topic, subscription)

    async def replay_some(ids: list[int], states: frozenset[State]) -> int:
        while ids := await app.jobs.ids(ids=ids, state=states, queue=queue):
            try:
                return await app.topics.replay(topic, subscription, ids)
            except JobNotFound:
                continue  # one has changed since the line above, so none was replayed
        return 0

    return await _apply(app, "replay", counted, replay_some)


async def unsubscribe(app: App, queue: str, counted: Counted) -> Report:
    """Remove a subscription, and those of its messages that are still as they were counted."""
    # Not `app.topics.unsubscribe`, which also takes the messages that have arrived since.
    await topics.remove(app.topics._writer(OMITTED), queue)
    return await change(app, "delete", counted)


async def _apply(
    app: App,
    action: str,
    counted: Counted,
    change_some: Callable[[list[int], frozenset[State]], Awaitable[int]],
) -> Report:
    report = Report()
    for state in _TAKEN[action]:
        # Whoever cancels a job wants it stopped, wherever it has got to.
        states = _UNFINISHED if action == "cancel" else frozenset({state})
        all_ids = counted.get(state, [])
        for start in range(0, len(all_ids), _JOBS_AT_ONCE):
            ids = all_ids[start : start + _JOBS_AT_ONCE]
            # These two counts only explain. The change checks each job's state under its lock.
            same = await app.jobs.count(ids=ids, state=states)
            existing = same if same == len(ids) else await app.jobs.count(ids=ids)
            changed = await change_some(ids, states)
            same = max(same, changed)
            existing = max(existing, same)
            report.changed += changed
            report.left[Reason.GONE] += len(ids) - existing
            report.left[Reason.CHANGED] += existing - same
            report.left[_why_refused(action, state)] += same - changed
    return report


def _why_refused(action: str, state: State) -> Reason:
    """For a job that was in the right state a moment before."""
    if action == "cancel":
        return Reason.STOPPING
    if action == "retry" and state.is_final:
        return Reason.DUPLICATE
    return Reason.PENDING if action == "retry" and state is State.PENDING else Reason.CHANGED
