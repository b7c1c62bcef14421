"""The options that name a database, and commands that run connected to it."""

import functools
import os
from collections.abc import Awaitable, Callable
from typing import Any

import click
import psycopg
import trio

from trioqueue import App
from trioqueue.model.durations import parse_duration
from trioqueue.model.errors import sole_leaf
from trioqueue.store.connection.url import embedded_folder

_database = click.option(
    "--database",
    metavar="URL",
    help="A PostgreSQL URL, or 'embedded'. Default: $TRIOQUEUE_DATABASE_URL, then $DATABASE_URL.",
)
schema_option = click.option(
    "--schema", metavar="NAME", help="Default: $TRIOQUEUE_SCHEMA, then trioqueue."
)


def database_options[Command: Callable[..., Any]](command: Command) -> Command:
    return _database(schema_option(command))


# Subscripting ParamType fails before click 8.4.
class Seconds(click.ParamType):  # type: ignore[type-arg]
    """An option's duration, such as 90s or 5m, as a number of seconds."""

    name = "duration"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            return parse_duration(str(value).strip())
        except ValueError as error:
            self.fail(f"{error}.", param, ctx)


def make_app(database: str | None, schema: str | None, *, must_exist: bool = True) -> App:
    """A mistyped name or a wrong folder is an error, and not a new and empty database."""
    app = App(database, schema=schema, migrate=False)
    if app.settings.database is None:
        raise click.UsageError("name the database, with --database or TRIOQUEUE_DATABASE_URL.")
    if must_exist and (folder := embedded_folder(app.settings.database)) and not folder.exists():
        raise click.UsageError(
            f"there is no embedded database in {folder.absolute()}; run this in the app's folder, "
            "or name that with embedded:FOLDER."
        )
    return app


def run(function: Callable[[], Awaitable[Any]]) -> Any:
    try:
        try:
            return trio.run(function)
        except BaseExceptionGroup as group:
            raise sole_leaf(group) from None
    except psycopg.Error as error:
        # Only the first line: the rest may quote a job's data.
        raise click.ClickException(f"the database failed: {str(error).splitlines()[0]}") from None


def connected(command: Callable[..., Awaitable[Any]]) -> Callable[..., Any]:
    """Calls `command` with a connected app first."""

    @database_options
    @functools.wraps(command)
    def call(database: str | None, schema: str | None, **options: Any) -> Any:
        async def main() -> Any:
            async with make_app(database, schema).connect() as app:
                return await command(app, **options)

        return run(main)

    return call


def forget_settings() -> None:
    """From here on, no app in this process or its children takes the user's database or ports."""
    for name in list(os.environ):
        if name == "DATABASE_URL" or (
            name.startswith("TRIOQUEUE_") and name != "TRIOQUEUE_POSTGRES_BIN"
        ):
            del os.environ[name]
