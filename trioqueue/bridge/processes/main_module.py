"""The program's script, as a child imports it: under another name, so that its guard holds."""

import sys
import types
from importlib.machinery import SourceFileLoader
from typing import Self

import attrs

from trioqueue.bridge.processes.values import MAIN_IN_CHILD


@attrs.frozen
class MainModule:
    """Where `__main__` is, and for one that `python -m` ran, its package."""

    file: str
    package: str | None

    @classmethod
    def of_this_process(cls) -> Self | None:
        main = sys.modules["__main__"]
        file = getattr(main, "__file__", None)
        return None if file is None else cls(file, main.__package__)

    def load(self) -> None:
        # Not `runpy`, whose functions would keep other globals than their module's.
        module = sys.modules["__main__"] = sys.modules[MAIN_IN_CHILD] = types.ModuleType(
            MAIN_IN_CHILD
        )
        module.__file__, module.__package__ = self.file, self.package
        source = SourceFileLoader(MAIN_IN_CHILD, self.file).get_data(self.file)
        exec(compile(source, self.file, "exec", dont_inherit=True), vars(module))
