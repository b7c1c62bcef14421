"""The `trioqueue` command. Each subcommand is a module here, imported only when it is used."""

import importlib
import sys
from typing import NoReturn

import click

from trioqueue.model.errors import TrioqueueError

# A command's name, which is that of the module that defines it as `command`, and its summary.
COMMANDS = {
    "demo": "Watch jobs run, retry and survive a SIGTERM. Needs no set-up.",
    "dev": "Serve an app with a database and the dashboard, restarting on edits.",
    "doctor": "Check the database, and what may hold jobs up.",
    "jobs": "List, show, retry, cancel, delete and insert jobs.",
    "migrate": "Create, upgrade or check the database schema.",
    "queues": "List, pause and resume queues.",
    "run": "Serve an app until it is told to stop.",
    "schedules": "List and remove schedules.",
    "top": "Watch the queues live.",
    "topics": "List subscriptions, and replay their dead letters.",
    "ui": "Serve the dashboard.",
    "workers": "List the worker processes.",
}

INTERRUPTED = 130


class _LazyGroup(click.Group):
    """Imports a command only when it is used, so that `--help` is quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(sorted(COMMANDS.items()))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trioqueue")
def _trioqueue() -> None:
    """Background jobs, Pub/Sub and HTTP in one trio nursery tree, on PostgreSQL."""


def main() -> NoReturn:
    try:
        sys.exit(_trioqueue.main(prog_name="trioqueue", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        _fail(error.format_message() + hint, error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except TrioqueueError as error:
        _fail(str(error), 1)
    except click.Abort:
        sys.exit(INTERRUPTED)


def _fail(message: str, code: int) -> NoReturn:
    printable = "".join(character if character.isprintable() else " " for character in message)
    click.echo(f"Error: {' '.join(printable.split())}", err=True)
    sys.exit(code)
