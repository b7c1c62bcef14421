"""Runs the Python blocks of a page of the manual, in order, in one namespace.

A block that awaits at its top level runs inside `app.running()`. One that follows a comment
`<!-- run by PATH -->` is left to that test.
"""

import ast
import inspect
import re
import sys
import types
from pathlib import Path

import trio

_BLOCK = re.compile(r"(?:<!-- run by (\S+) -->\n+)?^```python[^\n]*\n(.*?)^```", re.M | re.S)


def blocks(page):
    """Each block's first line number, the test that runs it if another does, and its source."""
    text = Path(page).read_text()
    return [(text.count("\n", 0, m.start(2)), m[1], m[2]) for m in _BLOCK.finditer(text)]


async def _in_running_app(code, namespace):
    async with namespace["app"].running(signals=False):
        await eval(code, namespace)


def run_page(page):
    module = sys.modules["page"] = types.ModuleType("page")
    for line, test, source in blocks(page):
        if test is None:
            code = compile("\n" * line + source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if code.co_flags & inspect.CO_COROUTINE:
                trio.run(_in_running_app, code, vars(module))
            else:
                exec(code, vars(module))


if __name__ == "__main__":
    run_page(sys.argv[1])
