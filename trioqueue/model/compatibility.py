"""Tells a job from newer code, which must wait for a process that it fits, from one that is old
or wrong. Free of I/O.
"""

from typing import Any

import attrs

from trioqueue.model.attempt import Attempt
from trioqueue.model.errors import InvalidJob, Snooze
from trioqueue.model.kinds import Kind
from trioqueue.model.shapes import lacks_required, path_of, unknown_in

# The `args_version` of the jobs that release 0.1.0 inserts, which no newer code can have.
_FROM_FIRST_RELEASE = 0
_MOST_NAMED = 5


class ArgsFromNewerCode(Snooze):
    """Running this job here would lose some of its args. To plugins it is a `Snooze`."""

    def __init__(self, reason: str) -> None:
        super().__init__(0)
        self.reason = reason


@attrs.frozen(kw_only=True)
class KindHistory:
    """The versions of a kind's class that workers have run with, beside this process's version."""

    kind: str
    # The Unix time from which this process's version has been known.
    since: float
    older_versions: frozenset[int]
    older_names: frozenset[str]
    newer_versions: frozenset[int]
    # A newer version took over from this one. When that has gone, this one is the newest again.
    is_replaced: bool = False


def decode_other_version(
    kind: Kind, history: KindHistory, attempt: Attempt, encoded: bytes | str, hints: str | None
) -> Any:
    """The args of a job that another version of the class inserted, or no class at all.

    Raises `ArgsFromNewerCode`, or `InvalidJob` if they do not fit and nothing says they are newer.
    """
    version = attempt.args_version
    was_renamed = attempt.kind != kind.name and version not in history.newer_versions
    if was_renamed or version == _FROM_FIRST_RELEASE or version in history.older_versions:
        return kind.codec.decode(encoded, hints)

    unknown = unknown_in(kind.cls, encoded)
    fields = unknown.fields - history.older_names - kind.ignored_fields if unknown else frozenset()
    if fields and "*" not in kind.ignored_fields:
        raise ArgsFromNewerCode(f"its class has no field {_some(fields)}")
    try:
        return kind.codec.decode(encoded, hints)
    except InvalidJob as error:
        if unknown is not None and (values := unknown.values - history.older_names):
            paths = frozenset(map(path_of, values))
            raise ArgsFromNewerCode(f"its class lacks a value of {_some(paths)}") from None
        # A publisher's class is its own, but a producer's that no worker has had may be a later
        # one, from which a field was removed.
        may_be_later = version is not None and attempt.created_at >= history.since
        if version in history.newer_versions or (
            may_be_later and attempt.message_id is None and lacks_required(kind.cls, encoded)
        ):
            raise ArgsFromNewerCode(str(error)) from None
        raise


def _some(names: frozenset[str]) -> str:
    return ", ".join(f"{name!r:.80}" for name in sorted(names)[:_MOST_NAMED])
