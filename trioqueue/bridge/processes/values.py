"""Users' values that cross from a child as well as they can: none of them may fail the rest."""

import io
import pickle
import sys
from typing import Any

# What a script is called in a child, as in one of `multiprocessing`, so that its guard holds.
MAIN_IN_CHILD = "__mp_main__"


def name_in_parent(module: str) -> str:
    return "__main__" if module == MAIN_IN_CHILD else module


def pickled(value: object) -> bytes | None:
    try:
        return pickle.dumps(value)
    except Exception:
        return None


class _Unpickler(pickle.Unpickler):
    """Imports nothing: a child may have loaded a library that would stall or swell the worker."""

    def find_class(self, module: str, name: str) -> Any:
        if (module := name_in_parent(module)) not in sys.modules:
            raise ImportError(module)
        return super().find_class(module, name)


def unpickled(data: bytes | None, default: object = None) -> Any:
    try:
        return default if data is None else _Unpickler(io.BytesIO(data)).load()
    except Exception:
        return default


def text_of(value: object) -> str:
    try:
        return str(value)
    except Exception:
        return f"<{type(value).__name__}, which cannot be shown>"
