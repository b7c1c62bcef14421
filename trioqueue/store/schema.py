"""Creates, upgrades and checks the schema, safely when many processes start at once."""

import enum

import psycopg

from trioqueue.model.errors import SchemaError
from trioqueue.store.sessions import Session, own_transaction
from trioqueue.store.sql import Sql


class May(enum.IntEnum):
    """How far a caller may change the schema."""

    CHECK = 0
    CREATE = 1
    UPGRADE = 2


async def _read_version(session: Session, sql: Sql) -> tuple[bool, int]:
    """Whether the schema exists, and its version. Raises no SQL error if it is missing."""
    [(server, encoding, exists, versioned)] = await session.execute(
        sql["inspect_database"], [sql.schema, sql.schema]
    )
    if server < 140000:
        raise SchemaError(f"PostgreSQL 14 or later is needed, and the server is {server // 10000}")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise SchemaError(
            f"the database's encoding is {encoding}, which cannot hold every job's args; "
            "use a database created with ENCODING 'UTF8'"
        )
    return exists, (await session.execute(sql["schema_version"]))[0][0] if versioned else 0


async def schema_version(session: Session, sql: Sql) -> int:
    return (await _read_version(session, sql))[1]


def _needs_migrating(sql: Sql, version: int, may: May) -> bool:
    # A newer schema is accepted: during a rolling deploy, old processes run beside new ones.
    if version >= sql.latest_version:
        return False
    if may < (May.UPGRADE if version else May.CREATE):
        found = f"is at version {version} of {sql.latest_version}" if version else "is not set up"
        raise SchemaError(f'the schema "{sql.schema}" {found}; run `trioqueue migrate`')
    return True


async def ensure_schema(session: Session, sql: Sql, may: May) -> list[int]:
    """Returns the versions that it applied."""
    try:
        if not _needs_migrating(sql, await schema_version(session, sql), may):
            return []
        async with own_transaction(session):
            await session.execute(sql["lock_schema"])
            exists, version = await _read_version(session, sql)
            if not _needs_migrating(sql, version, may):
                return []
            # Even IF NOT EXISTS takes the right to create schemas, which its owner may lack.
            if not exists:
                await session.execute(sql["create_schema"])
            versions = list(range(version + 1, sql.latest_version + 1))
            for version in versions:
                await session.execute(sql.migration(version))
            return versions
    except psycopg.errors.InsufficientPrivilege as error:
        raise SchemaError(
            f'this role may not set up or read the schema "{sql.schema}" '
            f"({error.diag.message_primary}); grant it that, or run `trioqueue migrate` as a role "
            "that has it"
        ) from None
    except (psycopg.ProgrammingError, psycopg.errors.ReadOnlySqlTransaction) as error:
        raise SchemaError(
            f'cannot set up the schema "{sql.schema}" ({error.diag.message_primary}); it needs '
            "a writable database, and a schema of its own"
        ) from None


def migration_script(sql: Sql) -> str:
    migrations = "\n".join(map(sql.migration, range(1, sql.latest_version + 1)))
    return f"{sql['create_schema']};\n\n{migrations}"
