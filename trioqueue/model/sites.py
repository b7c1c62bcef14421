"""Where something was declared, which says whether importing a module would declare it again."""

import ast
import functools
import linecache
import sys
from types import FrameType

import attrs


@attrs.frozen
class Site:
    """A line at the top level of a module, which was running as something was declared."""

    module: str
    file: str
    line: int

    @property
    def runs_on_import(self) -> bool:
        """False under a script's `if __name__ == "__main__":`, or in an interactive session."""
        if self.module not in sys.modules:
            return False
        if self.module != "__main__":
            return True
        guarded = guarded_lines(self.file)
        return guarded is not None and not any(self.line in lines for lines in guarded)


def current_site() -> Site | None:
    """None in a thread that is importing nothing."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    if frame is None:
        return None
    return Site(str(frame.f_globals.get("__name__")), frame.f_code.co_filename, frame.f_lineno)


@functools.cache
def guarded_lines(script: str) -> list[range] | None:
    """The lines that run only if it is the main program. None if it is not a file of source."""
    if script != getattr(sys.modules["__main__"], "__file__", None):
        return None
    if not (source := "".join(linecache.getlines(script))):
        return None
    return [
        range(node.body[0].lineno, (node.body[-1].end_lineno or 0) + 1)
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.If) and "'__main__'" in ast.unparse(node.test)
    ]
