"""Copies the context variables that middleware has set into a child, which finds them by name."""

import logging
import pickle
import pkgutil
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from trioqueue.bridge.processes.values import pickled
from trioqueue.model.carriers import carried_packages

logger = logging.getLogger("trioqueue")

# By `module:global`, each pickled.
PackedVariables = dict[str, bytes]


class VariablePacker:
    """Packs the variables that are globals of a module, and remembers their names."""

    def __init__(self) -> None:
        self._names: dict[ContextVar[Any], str | None] = {}
        self._warned: set[str] = set()

    def pack(self, context: Mapping[ContextVar[Any], Any]) -> PackedVariables:
        packed = {}
        for variable in context:
            if variable not in self._names:
                self._names[variable] = _name_of(variable)
            if (name := self._names[variable]) is None:
                continue
            if (value := pickled(context[variable])) is not None:
                packed[name] = value
            elif name not in self._warned:
                self._warned.add(name)
                logger.warning(
                    "the value of the context variable %s cannot be pickled, so a handler in a "
                    "child process does not see it; set it in a plugin's around_handler",
                    name,
                )
        return packed


def _name_of(variable: ContextVar[Any]) -> str | None:
    if variable.name.startswith("trioqueue."):  # a child sets its own
        return None
    # A module is listed as its import ends, so the one that made the variable comes first.
    modules = sorted(sys.modules.copy().items(), key=lambda item: item[0] == "__main__")
    for module_name, module in modules:
        if issubclass(type(module), type(sys)):  # cffi's libraries only claim to be modules
            # Not `vars`, which would load a lazy module.
            for name, value in object.__getattribute__(module, "__dict__").copy().items():
                if value is variable and module_name != "__mp_main__":
                    is_carried = module_name.partition(".")[0] in carried_packages
                    return None if is_carried else f"{module_name}:{name}"
    return None


def set_variables(packed: PackedVariables) -> None:
    for name, value in packed.items():
        try:
            variable = pkgutil.resolve_name(name)
        except ImportError, AttributeError, ValueError:
            continue  # then no handler here can read it either
        variable.set(pickle.loads(value))
