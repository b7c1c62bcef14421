"""An exception arrives from a child as nearly itself as it can."""

import pickle
import sys
import threading
import traceback
import types

import attrs
import pytest

import trioqueue
from trioqueue.bridge.processes.errors import pack_error, unpack_error
from trioqueue.model.tracebacks import describe


def raised(error):
    try:
        raise error
    except BaseException as caught:
        return caught


def crossed(error):
    return unpack_error(pickle.loads(pickle.dumps(pack_error(error))))


class Status(Exception):
    def __init__(self, code, *, url):
        super().__init__(f"{code} from {url}")
        self.code = code


class Prefixed(Exception):
    def __init__(self, name):
        super().__init__(f"no such user: {name}")


class Holding(OSError):
    def __init__(self):
        super().__init__(32, "Broken pipe")
        self.connection = threading.Lock()
        self.code = 32


@attrs.frozen
class Frozen(Exception):
    code: int


class Hostile(Exception):
    def __getattr__(self, name):
        raise KeyError(name)

    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    "error",
    [
        FileNotFoundError(2, "No such file", "a.txt"),
        KeyError("lost"),
        ValueError("a\0b \ud800"),
        SystemExit(3),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid"),
        Status(503, url="there"),
        Prefixed("ada"),
        Holding(),
        Frozen(7),
        trioqueue.CancelJob("enough"),
        trioqueue.Snooze(5),
    ],
    ids=lambda error: type(error).__name__,
)
def test_it_keeps_its_class_its_text_and_its_fields(error):
    copy = crossed(raised(error))
    assert isinstance(copy, type(error))
    assert describe(copy)[0] == describe(error)[0]
    assert "in raised\n    raise error\n" in describe(copy)[1]
    for name in "code", "filename", "reason", "delay":
        assert getattr(copy, name, None) == getattr(error, name, None)


def test_one_that_cannot_be_shown_still_crosses():
    assert isinstance(crossed(raised(Hostile())), Hostile)


def test_a_class_that_the_worker_lacks_keeps_its_name_and_its_known_bases(monkeypatch):
    library = types.ModuleType("heavy")
    library.Failed = type("Failed", (TimeoutError,), {"__module__": "heavy"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "heavy", library)
        packed = pack_error(library.Failed("too slow"))
    copy = unpack_error(packed)
    assert isinstance(copy, TimeoutError)
    assert describe(copy)[0] == "heavy.Failed: too slow"


def test_causes_groups_and_notes_are_shown_as_they_would_have_been():
    inner = raised(Holding())
    inner.__context__ = raised(KeyError("first"))
    inner.add_note("a note")
    error = raised(ExceptionGroup("both", [inner, raised(Prefixed("ada"))]))
    error.__cause__ = raised(ValueError("the cause"))
    copy = crossed(error)
    assert type(copy) is ExceptionGroup
    assert traceback.format_exception(copy) == traceback.format_exception(error)


def test_a_cycle_or_a_long_chain_of_causes_is_cut():
    first = error = ValueError(0)
    for n in range(5000):
        error, error.__cause__ = (ValueError(n), error)
    first.__cause__ = error
    assert str(crossed(error)) == "4999"
