"""The parts of one run, and the order in which they open."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from functools import partial

import trio

from trioqueue.model.service import Service
from trioqueue.runtime.parts import Part, name_of
from trioqueue.runtime.plan import Opener, Plan
from trioqueue.runtime.shutdown import Progress

Body = Callable[[Part], Awaitable[object]]


class Tree:
    """Opens a plan part by part, and opens nothing more once a shutdown has begun."""

    def __init__(
        self,
        plan: Plan,
        progress: Progress,
        nursery: trio.Nursery,
        on_crash: Callable[[Part, BaseException], None],
    ) -> None:
        self.lifespans: list[Part] = []
        self.stores: list[Part] = []  # the database, the asyncio loop and the resources
        self.services: dict[Part, Service] = {}
        self.tasks: list[Part] = []
        self.daemons: list[Part] = []
        self._plan = plan
        self._progress = progress
        self._nursery = nursery
        self._on_crash = on_crash
        self._parts: list[Part] = []
        self._opening: Part | None = None

    async def open(self) -> None:
        """If a shutdown begins meanwhile, this waits to be cancelled."""
        plan, loop = self._plan, self._plan.asyncio_loop
        await self._stop_if_begun()
        for lifespan in plan.lifespans:
            await self._open(self.lifespans, lifespan.name, partial(_hold, lifespan.value))
        if plan.database is not None:
            await self._open(self.stores, "the database", partial(_hold, plan.database))
        await self._open(self.stores, "the asyncio loop", partial(_hold, lambda: aclosing(loop)))
        for resource in plan.resources:
            hold = partial(resource._hold, plan.app, plan.settings.runner, loop)
            await self._open(self.stores, resource.name, hold)
        for service in plan.services(self.is_ready):
            part = self._add(type(service).__name__, partial(_serve, service), lasts=True)
            self.services[part] = service
            await self._until_open(part)
        for task in plan.tasks:
            part = self.spawn(f"task {name_of(task.function)}", task.function)
            (self.daemons if task.daemon else self.tasks).append(part)

    def is_ready(self) -> bool:
        return (
            self._progress.has_started
            and not self._progress.begun.is_set()
            and all(service.is_ready() for service in self.services.values())
        )

    def spawn(self, name: str, function: Callable[[], Awaitable[object]]) -> Part:
        return self._add(name, lambda _: function(), lasts=False)

    def tell_services(self, tell: Callable[[Service], None]) -> None:
        for part, service in self._live_services():
            try:
                tell(service)
            except Exception as error:
                self._on_crash(part, error)

    def spawn_for_services(
        self, doing: str, step: Callable[[Service], Callable[[], Awaitable[None]]]
    ) -> list[Part]:
        return [
            self.spawn(f"{doing} {part.name}", step(service))
            for part, service in self._live_services()
        ]

    def cancel_opening(self) -> None:
        if self._opening is not None and not self._opening.has_started:
            self._opening.cancel()

    def cancel_all(self) -> None:
        for part in self._parts:
            part.cancel()

    def _add(self, name: str, body: Body, *, lasts: bool) -> Part:
        self._parts.append(Part(self._nursery, name, body, self._on_crash, lasts=lasts))
        return self._parts[-1]

    async def _open(self, group: list[Part], name: str, body: Body) -> None:
        group.append(self._add(name, body, lasts=True))
        await self._until_open(group[-1])

    async def _until_open(self, part: Part) -> None:
        self._opening = part
        await part.reported.wait()
        await self._stop_if_begun()

    async def _stop_if_begun(self) -> None:
        if self._progress.begun.is_set():
            await trio.sleep_forever()

    def _live_services(self) -> list[tuple[Part, Service]]:
        return [
            (part, service)
            for part, service in self.services.items()
            if part.has_started and not part.closing.is_set() and not part.ended.is_set()
        ]


async def _hold(opener: Opener, part: Part) -> None:
    await part.hold(opener())


async def _serve(service: Service, part: Part) -> None:
    await service.run(task_status=part)
