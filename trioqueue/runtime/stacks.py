"""Lists the work that a shutdown has cut off, and where each piece was."""

import textwrap

from trioqueue.bridge.stacks import where_is
from trioqueue.model.service import InFlight

_MOST_SHOWN = 20


def describe(unfinished: list[InFlight]) -> str:
    lines = []
    for work in unfinished[:_MOST_SHOWN]:
        lines.append(f"  {work.description}\n")
        if work.task is not None:
            lines.append(textwrap.indent(f"{where_is(work.task)}\n", "  "))
    if len(unfinished) > _MOST_SHOWN:
        lines.append(f"  and {len(unfinished) - _MOST_SHOWN} more")
    return "".join(lines).rstrip()
