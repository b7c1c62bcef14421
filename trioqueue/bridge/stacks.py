"""Says where a task is waiting, also in the thread or the asyncio loop that works for it."""

import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

import trio

from trioqueue.bridge.asyncio_loop import AsyncioCall
from trioqueue.bridge.threads import ThreadCall
from trioqueue.model.checks import make_storable

_MOST_FRAMES = 12
_PLUMBING = {"asyncio", "contextlib", "trio"}


def where_is(task: trio.lowlevel.Task) -> str:
    """As the lines of a traceback, which PostgreSQL can store."""
    frames = [(frame, frame.f_lineno) for frame in _relevant_frames(task)]
    lines = traceback.StackSummary.extract(frames[-_MOST_FRAMES:]).format()
    return make_storable("".join(lines).rstrip())


def _relevant_frames(task: trio.lowlevel.Task) -> list[FrameType]:
    """The frames of the program's own code or, if there are none, those of trioqueue."""
    frames = [frame for frame in _frames(task) if _package(frame) not in _PLUMBING]
    return [frame for frame in frames if _package(frame) != "trioqueue"] or frames


def _frames(task: trio.lowlevel.Task) -> list[FrameType]:
    """Follows the task to the asyncio loop or the handler's thread that it is waiting for."""
    frames = list(_awaited_frames(task.coro))
    waited_for = task.custom_sleep_data
    if isinstance(waited_for, AsyncioCall) and (asyncio_task := waited_for.task) is not None:
        # Code that blocks its loop is on that thread's stack, and awaits nothing.
        awaited = list(_awaited_frames(asyncio_task.get_coro()))
        return frames + (_thread_frames_from(lambda frame: frame in awaited[:1]) or awaited)
    calls = [value for f in frames for value in f.f_locals.values() if type(value) is ThreadCall]
    return frames + _thread_frames_from(
        lambda frame: frame.f_code is ThreadCall.run.__code__ and frame.f_locals["self"] in calls
    )


def _awaited_frames(awaited: object) -> Iterator[FrameType]:
    while frame := getattr(awaited, "cr_frame", None) or getattr(awaited, "ag_frame", None):
        yield frame
        awaited = getattr(awaited, "cr_await", None) or getattr(awaited, "ag_await", None)
        if _package(frame) == "contextlib":  # what it awaits hides the generator
            awaited = getattr(frame.f_locals.get("self"), "gen", awaited)


def _thread_frames_from(is_outermost: Callable[[FrameType], bool]) -> list[FrameType]:
    for innermost in sys._current_frames().values():
        frames: list[FrameType] = []
        for frame, _ in traceback.walk_stack(innermost):
            frames.append(frame)
            if is_outermost(frame):
                return frames[::-1]
    return []


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
