"""Gives a child's log records to the handlers of its worker."""

import logging
from collections.abc import Callable, Iterator

import attrs

from trioqueue.bridge.processes.errors import PackedError, pack_error, unpack_error
from trioqueue.bridge.processes.values import name_in_parent, pickled, text_of, unpickled

_PLAIN = str, int, float, bool, type(None)


@attrs.frozen
class PackedRecord:
    """A log record, with its message already formatted."""

    plain: dict[str, object]
    # Each pickled, and as text in case that fails.
    others: dict[str, tuple[bytes | None, str]]
    error: PackedError | None


@attrs.frozen
class Levels:
    """Which records a worker's loggers want, so that a child makes no others."""

    by_logger: dict[str, int]
    disabled: int


def current_levels() -> Levels:
    levels = {logger.name: logger.level for logger in _loggers() if logger.level}
    return Levels({"root": logging.root.level} | levels, logging.root.manager.disable)


def _loggers() -> Iterator[logging.Logger]:
    known = [logging.root, *logging.root.manager.loggerDict.values()]
    return (logger for logger in known if isinstance(logger, logging.Logger))


def forward_logs(levels: Levels, send: Callable[[PackedRecord], None]) -> Callable[[], None]:
    """Replaces this process's handlers. Returns a function that puts them back."""
    before = {logger: (logger.handlers, logger.propagate) for logger in _loggers()}
    for logger in before:
        logger.handlers, logger.propagate = [], True
    logging.root.addHandler(_Forwarder(send))
    for name, level in levels.by_logger.items():
        logging.getLogger(name).setLevel(level)
    logging.disable(levels.disabled)

    def undo() -> None:
        for logger, (handlers, propagates) in before.items():
            logger.handlers, logger.propagate = handlers, propagates

    return undo


class _Forwarder(logging.Handler):
    """A child's only handler."""

    def __init__(self, send: Callable[[PackedRecord], None]) -> None:
        super().__init__()
        self._send = send

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._send(_pack(record))
        except Exception:
            self.handleError(record)


def _pack(record: logging.LogRecord) -> PackedRecord:
    fields = {**vars(record), "name": name_in_parent(record.name), "args": None, "exc_info": None}
    if record.args or not isinstance(record.msg, dict):  # structured loggers format a dict later
        fields["msg"] = record.getMessage()
    error = record.exc_info[1] if record.exc_info else None
    return PackedRecord(
        {name: value for name, value in fields.items() if type(value) in _PLAIN},
        {n: (pickled(v), text_of(v)) for n, v in fields.items() if type(v) not in _PLAIN},
        None if error is None else pack_error(error),
    )


def handle_record(packed: PackedRecord) -> None:
    """Call it in the job's context, which the worker's record factory and filters may read."""
    record = logging.makeLogRecord({})
    fields = packed.plain | {name: unpickled(*value) for name, value in packed.others.items()}
    for name, value in fields.items():
        if value is not None or not hasattr(record, name):
            setattr(record, name, value)
    if packed.error is not None:
        error = unpack_error(packed.error)
        record.exc_info = type(error), error, error.__traceback__
    logger = logging.getLogger(record.name)
    if logger.isEnabledFor(record.levelno):
        logger.handle(record)
