"""The job engine of one run, as a service of the runtime. Only wiring lives here."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from trioqueue.bridge.threads import Threads
from trioqueue.bridge.trio_thread import run_on_own_thread
from trioqueue.engine import listener, upkeep
from trioqueue.engine.aftermath import Aftermath
from trioqueue.engine.duties import Duties
from trioqueue.engine.executor import Executor
from trioqueue.engine.fetcher import Fetcher
from trioqueue.engine.handback import Handback
from trioqueue.engine.host import JobHost
from trioqueue.engine.intake import Intake
from trioqueue.engine.lane import Lane
from trioqueue.engine.lease import Lease, renewal_interval
from trioqueue.engine.recorder import Recorder
from trioqueue.engine.saving import Outcome
from trioqueue.engine.scheduler import Scheduler
from trioqueue.engine.tally import Tally
from trioqueue.engine.thread_room import ThreadRoom
from trioqueue.engine.wakeup import Wakeup
from trioqueue.model.job import Job
from trioqueue.model.service import InFlight
from trioqueue.store.health import Health
from trioqueue.store.link import Link, LinkFailed
from trioqueue.store.rows import id_array

logger = logging.getLogger("trioqueue")


class Worker:
    def __init__(self, host: JobHost, duties: Duties) -> None:
        settings = host.settings
        health = Health()
        link = partial(Link, host.database, health=health)
        has_room = Wakeup()
        host.worker, host.threads = self, Threads()
        self._host = host
        self._duties = duties
        self._token = trio.lowlevel.current_trio_token()
        self._fetch_link = link("claiming jobs")
        self._save_link = link("saving results")
        self._listen_link = link("listening", timeout=listener.PING_EVERY, listening=True)
        self._upkeep_link = link("tidying up", timeout=30.0)
        self._ended: list[int] = []
        self._has_ended = Wakeup()
        self._must_sweep = Wakeup()
        self._tally = Tally()

        handles = {name: kinds for name, (_, kinds) in duties.worked.items()}
        lanes = [Lane(name, queue.concurrency) for name, (queue, _) in duties.worked.items()]
        thread_kinds = [kind for kind, handler in host.handlers.items() if handler.needs_thread]
        thread_room = ThreadRoom(settings.threads, thread_kinds, lanes)
        handback = Handback(lanes, self._on_loop)
        self._aftermath = Aftermath(host.observers, has_room.set)
        self._recorder = Recorder(
            self._save_link,
            self._aftermath,
            retry_of=lambda kind: host.handlers[kind].retry,
            on_saved=self._on_saved,
            on_ended=self.on_ended,
        )
        self._executor = Executor(
            lanes,
            host.handlers,
            self._recorder,
            host.observers,
            has_room,
            host.threads,
            thread_room,
            settings.max_payload_bytes,
        )
        lease_link = link(
            "renewing the lease",
            timeout=min(max(settings.lease / 3, 2.0), 10.0),
            longest_pause=renewal_interval(settings.lease) / 2,
        )
        specs = {periodic.name: periodic.schedule for periodic in duties.schedules}
        self._lease = Lease(lease_link, settings.lease, handles, specs, handback, health, self)
        self._scheduler = Scheduler(host, duties.schedules, link("scheduling"), self._lease)
        self._fetcher: Fetcher = Fetcher(
            intakes=[Intake(lane, handles[lane.name], thread_room) for lane in lanes],
            link=self._fetch_link,
            host=host,
            lease=self._lease,
            handback=handback,
            executor=self._executor,
            recorder=self._recorder,
            thread_room=thread_room,
            wakeup=has_room,
            tally=self._tally,
        )

    async def run(self, *, task_status: trio.TaskStatus[None]) -> None:
        settings, duties, link = self._host.settings, self._duties, self._upkeep_link
        with self._fetch_link, link:
            async with trio.open_nursery() as nursery:
                await nursery.start(self._aftermath.run)
                await nursery.start(self._executor.run)
                await nursery.start(
                    partial(run_on_own_thread, self._lease.run, name="trioqueue lease")
                )
                try:
                    await duties.declare(self._fetch_link)
                    await nursery.start(self._scheduler.run)
                except LinkFailed as failure:
                    raise failure.at_start() from None
                nursery.start_soon(self._recorder.run)
                nursery.start_soon(self._fetcher.run)
                nursery.start_soon(self._report_ended)
                nursery.start_soon(self._tally.run, link)
                if duties.worked or duties.schedules:
                    nursery.start_soon(
                        listener.listen, self._listen_link, self._on_notice, self._fetcher.announce
                    )
                    nursery.start_soon(upkeep.release_strays, link, settings.lease, self._holdings)
                    nursery.start_soon(upkeep.prune, link, settings, list(duties.worked))
                nursery.start_soon(upkeep.sweep_dependencies, link, self._must_sweep, self.on_ended)
                nursery.start_soon(upkeep.warn_of_unhandled, link, settings)
                task_status.started()

    @property
    def is_idle(self) -> bool:
        """Whether it holds no job, and has reported all that it held."""
        reporting = self._aftermath.backlog or self._ended
        return self._executor.is_idle and self._recorder.is_idle and not reporting

    def is_ready(self) -> bool:
        can_work = not (self._fetch_link.has_failed or self._save_link.has_failed)
        return can_work and self._lease.is_healthy

    def stop_intake(self) -> None:
        self._fetcher.stop()
        self._scheduler.stop()
        self._executor.stop()

    async def drain(self) -> None:
        await self._executor.wait_stopped()

    def in_flight(self) -> list[InFlight]:
        return self._executor.in_flight()

    def interrupt(self) -> None:
        self._executor.interrupt()

    async def settle(self) -> None:
        await self._executor.wait_stopped()
        await self._fetcher.stopped.wait()
        await self._recorder.flushed()
        await self._scheduler.stopped.wait()
        self._lease.retiring = True
        # The first try may only find that the connection was lost.
        for _ in range(2):
            with suppress(LinkFailed):
                await self._fetch_link.run("retire", [self._lease.worker])
                await self._tally.report(self._fetch_link)
                break
        else:
            logger.warning("could not end the lease; it will expire instead")
        await self._aftermath.flushed()

    def _holdings(self) -> tuple[int, int, list[Job[Any]]]:
        jobs = [*self._executor.held(), *self._recorder.held()]
        return self._lease.worker, self._fetcher.answered_through, jobs

    def _on_saved(self, outcomes: Sequence[Outcome]) -> None:
        self._fetcher.on_saved(outcomes)
        self._tally.count_outcomes(outcomes)

    def _on_notice(self, payload: str) -> None:
        match payload.split():
            case ["queue", queue]:
                self._fetcher.announce(queue)
            case ["resigned"]:
                self._scheduler.wakeup.set()
            case ["pause", queue]:
                self._executor.release_waiting(queue)
            case ["cancel", worker, token] if worker == str(self._lease.worker):
                self._executor.cancel(_parse_tokens([token]))

    def _on_loop(self, function: Callable[[], object]) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(function)

    def on_lease_lost(self, worker: int) -> None:
        self._on_loop(partial(self._executor.disown, worker))

    def on_cancels(self, tokens: list[str]) -> None:
        self._on_loop(partial(self._executor.cancel, _parse_tokens(tokens), only_these=True))

    def on_ended(self, ids: list[int]) -> None:
        if ids and self._aftermath.is_wanted:
            self._ended += ids
            self._on_loop(self._has_ended.set)

    def on_must_sweep(self) -> None:
        self._on_loop(self._must_sweep.set)

    async def _report_ended(self) -> None:
        while True:
            await self._has_ended.wait()
            while ids := self._ended[:1000]:
                with suppress(LinkFailed):
                    rows = await self._upkeep_link.run("ended_jobs", [id_array(ids)])
                    del self._ended[: len(ids)]
                    self._aftermath.report_ended(self._host.ended_jobs(rows))


def _parse_tokens(tokens: list[str]) -> list[tuple[int, int]]:
    pairs = (token.partition(":") for token in tokens)
    return [(int(claim), int(id)) for claim, _, id in pairs if claim.isdecimal() and id.isdecimal()]
