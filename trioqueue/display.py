"""Values as words, for the command line and the dashboard alike."""

import json
from datetime import UTC, datetime
from typing import Any

from trioqueue.model.queues import QueueStats
from trioqueue.model.records import JobRecord, fields_of_record

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def printable(text: object, keep: str = "") -> str:
    """With control and direction characters spelt out, so that data cannot steer a display."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def shorten(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[: longest - 1] + "…"


def one_line(value: Any, longest: int = 120) -> str:
    """The beginning of a value's JSON."""
    return printable(shorten(json.dumps(value, ensure_ascii=False), longest))


def indented(value: Any, longest: int = 200_000) -> str:
    text = json.dumps(value, ensure_ascii=False, indent=2)
    if len(text) > longest:
        text = f"{text[:longest]}\n… {len(text) - longest:,} more characters; --json has them all"
    return printable(text, keep="\n")


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds > 0 else "0 s"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def relative(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    if abs(ahead) < 1:
        return "now"
    return f"in {duration(ahead)}" if ahead > 0 else f"{duration(-ahead)} ago"


def timestamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def count(jobs: int, estimated: bool = False) -> str:
    """Only large counts are ever estimated."""
    return f"~{round(jobs, -3):,}" if estimated and jobs > 10_000 else f"{jobs:,}"


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def limits(queue: QueueStats) -> list[str]:
    found = {
        "ordered": queue.ordered,
        "fair": queue.fair,
        f"{queue.global_limit} at once": queue.global_limit,
        f"{queue.key_limit} at once for a key": queue.key_limit,
    }
    rates = [(queue.rate, ""), (queue.key_rate, " for a key")]
    return [text for text, applies in found.items() if applies] + [
        f"{rate.limit} in {rate.per:g} s{scope}" for rate, scope in rates if rate
    ]


def last_change(job: JobRecord) -> datetime:
    """When it finished, started, or is or was due."""
    return job.finished_at or (job.state == "running" and job.started_at) or job.run_at


def problem(job: JobRecord) -> str | None:
    """Its overrun or its last error, or if it has completed, why it has no result."""
    if job.overrun is not None:
        return str(job.overrun)
    if job.state == "completed":
        return job.result_error
    return job.errors[-1].error if job.errors else None


def values(job: JobRecord) -> dict[str, Any]:
    """Its JSON fields by heading, but for those that are empty."""
    result = fields_of_record(job)["result"]
    found = {"Args": job.args, "Result": result, "Metadata": job.metadata or None}
    return {name: value for name, value in found.items() if value is not None}


def facts(job: JobRecord) -> dict[str, str]:
    """Its small fields, but for those that are empty."""
    times = {"created": job.created_at, "due": job.run_at, "started": job.started_at}
    times["finished"] = job.finished_at
    fields = {
        "attempt": f"{job.attempt} of {job.max_attempts}",
        "priority": str(job.priority),
        "key": job.key,
        "tags": ", ".join(job.tags),
        "message": job.message_id,
        "crashes": job.crashes,
        "suspicion": job.suspicion,
        "interruptions": job.interruptions,
    } | {name: at and f"{timestamp(at)} ({relative(at)})" for name, at in times.items()}
    return {name: printable(value) for name, value in fields.items() if value}
