"""`trioqueue migrate`."""

import click
import trio

from trioqueue import App


@click.command("migrate")
@click.option(
    "--database",
    metavar="URL",
    help="A PostgreSQL URL, or 'embedded'. Default: $TRIOQUEUE_DATABASE_URL, then $DATABASE_URL.",
)
@click.option("--schema", metavar="NAME", help="Default: $TRIOQUEUE_SCHEMA, then trioqueue.")
@click.option("--check", is_flag=True, help="Change nothing; exit with 1 unless it is up to date.")
@click.option("--sql", is_flag=True, help="Print the SQL, without connecting to a database.")
def command(database: str | None, schema: str | None, check: bool, sql: bool) -> None:
    """Create or upgrade trioqueue's schema. It is safe to run twice, or from many places."""
    if check and sql:
        raise click.UsageError("--check and --sql cannot be used together.")
    app = App(database=database, schema=schema, migrate=not check)
    if sql:
        click.echo(app.migration_sql())
        return
    if check:
        trio.run(_check, app)
    elif applied := trio.run(app.migrate):
        click.echo(f"Applied version {', '.join(map(str, applied))}.")
    click.echo(f"Schema {app.settings.schema} is up to date.")


async def _check(app: App) -> None:
    async with app.connect():
        pass
