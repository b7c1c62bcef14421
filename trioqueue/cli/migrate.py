"""`trioqueue migrate`."""

from functools import partial

import click

from trioqueue import App
from trioqueue.cli.connecting import database_options, make_app, run
from trioqueue.store.sql import latest_version


@click.command("migrate")
@database_options
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 unless it is up to date.")
@click.option("--sql", is_flag=True, help="Print the SQL, without connecting to a database.")
@click.option(
    "--from",
    "from_version",
    type=click.IntRange(0, latest_version()),
    metavar="N",
    help="With --sql: print the upgrade from schema version N.",
)
def command(
    database: str | None, schema: str | None, check: bool, sql: bool, from_version: int | None
) -> None:
    """Create or upgrade trioqueue's schema. It is safe to run twice, or from many places."""
    if check and sql:
        raise click.UsageError("--check and --sql cannot be used together.")
    if from_version is not None and not sql:
        raise click.UsageError("--from goes with --sql; otherwise the database's version is read.")
    if sql:
        click.echo(App(database, schema=schema).migration_sql(from_version or 0))
        return
    app = make_app(database, schema, must_exist=False)
    if check:
        run(partial(_check, app))
    elif applied := run(app.migrate):
        click.echo(f"Applied version {', '.join(map(str, applied))}.")
    click.echo(f"Schema {app.settings.schema} is up to date.")


async def _check(app: App) -> None:
    async with app.connect():
        pass
