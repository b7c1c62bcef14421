"""Stores each worker's lease, and the versions of the classes that workers have run with."""

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence

import attrs
import msgspec

from trioqueue.model.compatibility import KindHistory
from trioqueue.model.kinds import Kind
from trioqueue.model.operations import WorkerInfo
from trioqueue.model.states import State
from trioqueue.store.connection.direct import TextParams
from trioqueue.store.rows import Queryable, fetch, id_array, json_text, value
from trioqueue.store.sql import latest_version


@attrs.frozen(kw_only=True)
class Registration:
    """What a worker tells the others about itself."""

    name: str
    # From each queue that it works to the kinds that it handles there.
    handles: Mapping[str, Sequence[str]]
    # From each schedule that it declares to its spec.
    schedules: Mapping[str, str]
    shapes: Sequence[int]
    lease: float

    @functools.cached_property
    def peer_group(self) -> str:
        """The same for the workers that can take exactly the same jobs."""
        handles = sorted((queue, sorted(kinds)) for queue, kinds in self.handles.items())
        return hashlib.sha256(json_text([handles, sorted(self.shapes)]).encode()).hexdigest()[:16]


class Renewal(msgspec.Struct):
    """What a worker learns as it renews its lease."""

    # The tokens of its attempts that have been asked to stop.
    cancels: list[str]
    can_rescue: bool
    must_sweep: bool
    # Some jobs were cancelled in callers' transactions, and their hooks have yet to run.
    must_report: bool
    has_suspects: bool
    # No less loaded peer is listening for new jobs on the others' behalf, so this one must.
    leads: bool
    # How many of its `peers` are less loaded.
    rank: int
    peers: int


class Rescued(msgspec.Struct):
    """A job that was taken from a dead worker."""

    id: int
    kind: str
    queue: str
    state: State
    # Known to have started, and so charged with the crash.
    had_started: bool
    # Set if it must now run alone.
    suspicion: str | None
    # Its latest.
    error: str | None


class Problem(msgspec.Struct):
    """Something that workers report is keeping their work from going on."""

    problem: str
    workers: list[str]


async def register(db: Queryable, id: int, worker: Registration) -> None:
    declared = json_text(worker.handles), json_text(worker.schedules), id_array(worker.shapes)
    await db.run(
        "register_worker",
        [id, worker.name, *declared, worker.peer_group, worker.lease, latest_version()],
    )


async def renew(db: Queryable, id: int, longest_gap: float, load: int) -> Renewal | None:
    """None if the lease is lost. After a longer gap, it must earn the right to rescue again."""
    rows = await db.run("renew", TextParams(map(str, (id, longest_gap, load))))
    return next((Renewal(*row) for row in rows), None)


async def rescue(db: Queryable, rescuer: int) -> list[Rescued]:
    return await fetch(db, Rescued, "rescue", [rescuer])


async def retire(db: Queryable, id: int) -> None:
    await db.run("retire", [id])


async def report_gone(db: Queryable, id: int, *, interrupted: bool) -> int:
    """Ends the lease of a process that has gone. Returns how many of its jobs count as crashed."""
    return int(await value(db, "report_gone", [id, interrupted]))


async def report_problems(db: Queryable, id: int, problems: list[str]) -> None:
    await db.run("report_problems", [problems or None, id])


async def problems(db: Queryable) -> list[Problem]:
    return await fetch(db, Problem, "worker_problems")


async def list_all(db: Queryable) -> list[WorkerInfo]:
    return await fetch(db, WorkerInfo, "list_workers")


async def declare_shapes(db: Queryable, kinds: Iterable[Kind]) -> None:
    """After `register`. It also takes note of what this worker's arrival says about the fleet."""
    shapes = [
        {"kind": kind.name, "version": kind.shape.version, "names": kind.shape.names}
        for kind in kinds
        if kind.shape is not None
    ]
    await db.run("declare_shapes", [json_text(shapes)])


async def kind_histories(db: Queryable, kinds: Iterable[Kind]) -> dict[str, KindHistory]:
    asked = [
        {"kind": kind.name, "version": kind.version, "kinds": [kind.name, *kind.aliases]}
        for kind in kinds
    ]
    histories = await fetch(db, KindHistory, "kind_histories", [json_text(asked)])
    return {history.kind: history for history in histories}


async def reconsider_unfit(db: Queryable, id: int) -> None:
    """Let a worker claim again the jobs that it has left for newer code."""
    await db.run("reconsider_unfit", {"worker": id})
