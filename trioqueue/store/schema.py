"""Creates, upgrades and checks the schema, safely when many processes start at once."""

import enum
import logging
from collections.abc import Iterator
from contextlib import contextmanager

import attrs
import psycopg

from trioqueue.model.errors import SchemaError
from trioqueue.store.connection.sessions import OwnSession, Session, own_transaction
from trioqueue.store.script import as_script, migration_statements
from trioqueue.store.sql import Sql, installed_names, latest_version

logger = logging.getLogger("trioqueue")


class MigrationPolicy(enum.IntEnum):
    """How far a caller may change the schema."""

    CHECK = 0
    CREATE = 1
    UPGRADE = 2
    # Also puts back functions that someone has dropped or renamed.
    REPAIR = 3


@attrs.frozen
class SchemaState:
    """What a database holds. `version` is 0 if the schema has not been set up."""

    version: int
    has_our_functions: bool


async def read_state(session: Session, sql: Sql) -> SchemaState:
    """Raises no SQL error if the schema is missing, which would abort a caller's transaction."""
    [(server, encoding, is_set_up)] = await session.execute(sql["inspect_database"], [sql.schema])
    if server < 140000:
        raise SchemaError(f"PostgreSQL 14 or later is needed, and the server is {server // 10000}")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise SchemaError(
            f"the database's encoding is {encoding}, which cannot hold every job's args; "
            "use a database created with ENCODING 'UTF8'"
        )
    [row] = await session.execute(sql["schema_version"]) if is_set_up else [(0, False)]
    return SchemaState(*row)


async def missing_functions(session: OwnSession, sql: Sql) -> list[str]:
    params = {"names": list(installed_names().values()), "schema": f'"{sql.schema}"'}
    return [name for (name,) in await session.execute(sql["missing_code"], params)]


def needs_migrating(schema: str, state: SchemaState, policy: MigrationPolicy) -> bool:
    """Raises `SchemaError` if this release cannot use the schema, and may not change it."""
    found, ours = state.version, latest_version()
    # An upgrade keeps the release before it working, so that a deploy can roll, or roll back.
    if state.has_our_functions and found <= ours + 1:
        return False
    if found > ours:
        reason = "" if found > ours + 1 else ", and lacks this release's functions"
        raise SchemaError(
            f'this release of trioqueue is too old for the schema "{schema}", which is at version '
            f"{found}{reason}; it was written for version {ours}. Install a newer trioqueue"
        )
    if policy < (MigrationPolicy.UPGRADE if found else MigrationPolicy.CREATE):
        problem = f"is at version {found} of {ours}" if found else "is not set up"
        problem = "lacks this release's functions" if found == ours else problem
        raise SchemaError(f'the schema "{schema}" {problem}; run `trioqueue migrate`')
    return True


async def check_schema(session: Session, sql: Sql) -> None:
    with _explaining_errors(sql):
        needs_migrating(sql.schema, await read_state(session, sql), MigrationPolicy.CHECK)


async def ensure_schema(session: OwnSession, sql: Sql, policy: MigrationPolicy) -> list[int]:
    """Returns the versions that it applied."""
    with _explaining_errors(sql):
        state = await read_state(session, sql)
        is_repair = not needs_migrating(sql.schema, state, policy)
        if is_repair:
            may_repair = policy is MigrationPolicy.REPAIR and state.version == latest_version()
            if not (may_repair and await missing_functions(session, sql)):
                return []
        statements = migration_statements(sql, state.version)
        # Nothing is running on a schema that is not set up, so one transaction holds nobody up.
        with _logging_waits(session):
            for statement in statements if state.version else [as_script(statements)]:
                async with own_transaction(session):
                    await session.execute(sql["lock_schema"])
                    now = await read_state(session, sql)
                    if not (needs_migrating(sql.schema, now, policy) or is_repair):
                        return []  # another process has got there first
                    if now.version != state.version:
                        break
                    await session.execute(statement)
            else:
                return list(range(state.version + 1, latest_version() + 1))
    # A process of another release has changed the schema meanwhile.
    return await ensure_schema(session, sql, policy)


@contextmanager
def _logging_waits(session: OwnSession) -> Iterator[None]:
    def log(notice: psycopg.errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "WARNING":
            logger.warning("%s", notice.message_primary)

    session.connection.add_notice_handler(log)
    try:
        yield
    finally:
        session.connection.remove_notice_handler(log)


@contextmanager
def _explaining_errors(sql: Sql) -> Iterator[None]:
    try:
        yield
    except psycopg.errors.InsufficientPrivilege as error:
        raise SchemaError(
            f'this role may not set up or read the schema "{sql.schema}" '
            f"({error.diag.message_primary}); grant it that, or run `trioqueue migrate` as a role "
            "that has it"
        ) from None
    except psycopg.errors.LockNotAvailable as error:
        raise SchemaError(
            f"{error.diag.message_primary}, and has given up; nothing is lost, so end them and "
            "run `trioqueue migrate` again"
        ) from None
    except (psycopg.ProgrammingError, psycopg.errors.ReadOnlySqlTransaction) as error:
        raise SchemaError(
            f'cannot set up the schema "{sql.schema}" ({error.diag.message_primary}); it needs '
            "a writable database, and a schema of its own"
        ) from None
