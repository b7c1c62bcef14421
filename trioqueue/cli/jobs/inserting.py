"""`trioqueue jobs insert`."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from datetime import datetime
from typing import Any, BinaryIO

import click
import msgspec
from rich.progress import Progress, SpinnerColumn, TextColumn

import trioqueue
from trioqueue import App, InvalidJob, display
from trioqueue.cli import output
from trioqueue.cli.connecting import Seconds, connected
from trioqueue.model.checks import is_storable

_FLOAT_DIGITS = 17
_LINES_AT_ONCE = 2000
_CHARACTERS_AT_ONCE = 4 * 2**20

# A line's number and its text.
Line = tuple[int, str]


def _moment(text: str) -> datetime:
    return datetime.fromisoformat(text.strip().upper())


@click.command()
@click.argument("kind")
@click.argument("args", required=False)
@click.option("--file", type=click.File("rb"), help="JSON Lines, a job to a line; - is stdin.")
@click.option("--queue", default="default", show_default=True)
@click.option("--priority", type=int, help="Lower runs first.")
@click.option("--max-attempts", type=int)
@click.option("--delay", type=Seconds(), help="Such as 30s or 2h.")
@click.option("--run-at", type=_moment, metavar="TIME", help="Such as 2030-01-31T09:00Z.")
@click.option("--tag", "tags", multiple=True, help="May be repeated.")
@click.option("--key")
@output.json_option
@connected
async def insert(
    app: App, kind: str, args: str | None, file: BinaryIO | None, as_json: bool, **options: Any
) -> None:
    """Insert one job from ARGS, a JSON object, or all of a file's jobs or none.

    The kind's own options are in its code, so give its queue here.
    """
    if args is not None and file is not None:
        raise click.UsageError("give ARGS or --file, not both.")
    cls = trioqueue.untyped(kind)
    await app.insert_many([], **options)  # so that a bad option is not blamed on a line
    if file is None:
        ids = [
            (await app.insert(cls(_parse("{}" if args is None else args, "ARGS")), **options)).id
        ]
    else:
        ids = await _insert_lines(
            app, cls, _lines(file, 2 * app.settings.max_payload_bytes), options
        )
    if as_json:
        output.print_json(ids)
    else:
        click.echo(
            f"Inserted {f'job {ids[0]}' if len(ids) == 1 else display.plural(len(ids), 'job')}."
        )
    workers, queue = await app.workers.list(), options["queue"]
    if ids and not any(worker.live and kind in worker.queues.get(queue, ()) for worker in workers):
        click.echo(f"No live worker handles {kind} in queue {queue} yet.", err=True)


async def _insert_lines(
    app: App, cls: type[dict[str, Any]], lines: Iterable[Line], options: dict[str, Any]
) -> list[int]:
    ids: list[int] = []
    console = output.console(stderr=True)
    columns = SpinnerColumn(), TextColumn("{task.completed:,.0f} jobs")
    progress = Progress(*columns, console=console, transient=True)
    # Not `disable=True`, with which rich 14.0 still prints an empty line.
    with progress if console.is_terminal else nullcontext():
        bar = progress.add_task("", total=None)
        async with app.transaction() as conn:
            for batch in _batches(lines):
                jobs = [cls(_parse(text, f"line {number}")) for number, text in batch]
                try:
                    ids += [job.id for job in await app.insert_many(jobs, conn=conn, **options)]
                except InvalidJob as error:
                    reason = str(error).removeprefix(f"at index {error.index}: ")
                    raise _refusal(f"line {batch[error.index or 0][0]}: {reason}") from None
                progress.update(bar, completed=len(ids))
    return ids


def _lines(file: BinaryIO, longest: int) -> Iterator[Line]:
    text = io.TextIOWrapper(file, "utf-8-sig", errors="surrogateescape")
    for number in itertools.count(1):
        if not (line := text.readline(longest + 1)):
            return
        if len(line) > longest:
            raise _refusal(f"line {number} has over {longest:,} characters; pass a reference")
        if line.strip():
            yield number, line


def _batches(lines: Iterable[Line]) -> Iterator[list[Line]]:
    batch, size = [], 0
    for line in lines:
        batch.append(line)
        size += len(line[1])
        if len(batch) == _LINES_AT_ONCE or size >= _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    yield batch


class _TooManyDigits(Exception):
    """A JSON number that a float would round."""


def _number(text: str) -> float | int:
    whole, _, fraction = text.lower().partition("e")[0].partition(".")
    if len(text) <= _FLOAT_DIGITS or len((whole + fraction).strip("-0")) <= _FLOAT_DIGITS:
        return float(text)
    if "e" not in text.lower() and not fraction.strip("0"):
        return int(whole)
    raise _TooManyDigits(display.shorten(text, 40))


_decode = msgspec.json.Decoder(dict[str, Any], float_hook=_number).decode


def _parse(text: str, where: str) -> dict[str, Any]:
    if not is_storable(text):
        raise _refusal(f"{where} is not UTF-8 text; save it as UTF-8")
    try:
        return _decode(text.strip())
    except _TooManyDigits as error:
        raise _refusal(f"{where} has a number that a float would round; quote {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise _refusal(f'{where} is not one JSON object, such as {{"n": 1}}: {error}') from None


def _refusal(reason: str) -> click.ClickException:
    return click.ClickException(f"{reason}. Nothing was inserted.")
