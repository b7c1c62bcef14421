"""Says where unfinished work is waiting."""

import textwrap
import traceback
from collections.abc import Iterator
from types import FrameType

import trio

from trioqueue.bridge.asyncio_loop import Call
from trioqueue.model.service import InFlight

_MOST_SHOWN = 20
_MOST_FRAMES = 12


def describe(unfinished: list[InFlight]) -> str:
    lines = []
    for work in unfinished[:_MOST_SHOWN]:
        lines.append(f"  {work.description}\n")
        if work.task is not None:
            frames = [(frame, frame.f_lineno) for frame in _frames(work.task) if _is_shown(frame)]
            stack = traceback.StackSummary.extract(frames[-_MOST_FRAMES:])
            lines.append(textwrap.indent("".join(stack.format()), "  "))
    if len(unfinished) > _MOST_SHOWN:
        lines.append(f"  and {len(unfinished) - _MOST_SHOWN} more")
    return "".join(lines).rstrip()


def _frames(task: trio.lowlevel.Task) -> Iterator[FrameType]:
    yield from _awaited_frames(task.coro)
    call = task.custom_sleep_data
    if isinstance(call, Call) and (asyncio_task := call.task) is not None:
        yield from _awaited_frames(asyncio_task.get_coro())


def _awaited_frames(coroutine: object) -> Iterator[FrameType]:
    while (frame := getattr(coroutine, "cr_frame", None)) is not None:
        yield frame
        coroutine = getattr(coroutine, "cr_await", None)


def _is_shown(frame: FrameType) -> bool:
    return not frame.f_globals.get("__name__", "").startswith(("trio.", "asyncio.", "contextlib"))
