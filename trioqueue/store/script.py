"""The statements that take a schema to this release. No I/O.

Each can be sent alone, in a transaction of its own, beside a running fleet, and more than once.
The last records the version, so a script that was cut short is simply run again.
"""

import re
from collections.abc import Iterator

from trioqueue.store.sql import PUBLIC_NAMES, Sql, functions, latest_version, migrations

# Goes before each statement of a printed script, for tools that must send them one by one.
SEPARATOR = "-- statement\n"

_TOKEN = re.compile(r"--[^\n]*|'[^']*'|(\$\w*\$).*?\1|;", re.DOTALL)
_ADDS_COLUMNS = re.compile(r"alter table (\S+)\s+add column (\w+)")
_ADDS_INDEX = re.compile(r"create index if not exists (\w+) on (\S+)")
_NEW_TABLE = re.compile(r"create (?:table|sequence) if not exists \{schema\}\.(\w+)")
_DEFINES = re.compile(r"create (function|type|view) (\S+?\.(\w+))")


def split_statements(text: str) -> list[str]:
    """At each semicolon that is not inside a string, a function's body or a comment."""
    statements, start = [], 0
    for token in _TOKEN.finditer(text):
        if token[0] == ";":
            statements.append(text[start : token.start()].strip())
            start = token.end()
    return statements


def migration_statements(sql: Sql, from_version: int) -> list[str]:
    """From 0, they set a schema up. From the latest version, they only install the functions."""
    versions = range(from_version + 1, latest_version() + 1)
    statements = [_template(sql, "check_version", first=from_version, last=latest_version())]
    for version in versions:
        statements += _migration(sql, version)
    private, public = _function_statements(sql)
    tables = [name for version in versions for name in _NEW_TABLE.findall(migrations()[version])]
    return [
        *statements,
        *private,
        # Before the public names lead to the new functions.
        _template(sql, "share_grants", tables=f"{{{','.join(tables)}}}"),
        *public,
        *(_note_waiting_keys(sql) if from_version == 1 else ()),
        _template(sql, "record_version", last=latest_version()),
    ]


def as_script(statements: list[str]) -> str:
    return "\n".join(f"{SEPARATOR}{statement};\n" for statement in statements)


def _migration(sql: Sql, version: int) -> Iterator[str]:
    statements = split_statements(sql.fill(migrations()[version]))
    if version == 1:
        yield sql["create_schema"]
        yield _template(sql, "first_migration", statements=";\n".join(statements))
        return
    for statement in statements:
        if adding := _ADDS_COLUMNS.match(statement):
            is_done = _template(sql, "has_column", column=adding[2])
            yield _with_short_lock(sql, statement, adding[1], is_done)
        elif indexing := _ADDS_INDEX.match(statement):
            is_done = _template(sql, "has_index", index=indexing[1])
            yield _with_short_lock(sql, statement, indexing[2], is_done)
        else:
            yield statement


def _note_waiting_keys(sql: Sql) -> list[str]:
    """Version 1 keeps no record of keys, nor do its transactions that are still open."""
    job = sql.fill("{schema}.job")
    wait_for_writers = _with_short_lock(sql, f"lock table {job} in share mode", job, "false")
    return [wait_for_writers, sql["note_waiting_keys"]]


def _function_statements(sql: Sql) -> tuple[list[str], list[str]]:
    """Those that add this release's own names, and those that replace names already in use."""
    private: list[str] = []
    public: list[str] = []
    for statement in split_statements(sql.fill(functions())):
        definition = _DEFINES.match(statement)
        if definition is None:
            public.append(statement)
            continue
        sort, qualified, name = definition.groups()
        if sort == "type":
            repeatable = _template(sql, "create_type", statement=statement)
        else:
            repeatable = statement.replace("create", "create or replace", 1)
        if sort == "view":
            repeatable = _with_short_lock(sql, repeatable, qualified, "false")
        (public if name in PUBLIC_NAMES else private).append(repeatable)
    return private, public


def _with_short_lock(sql: Sql, statement: str, relation: str, is_done: str) -> str:
    values = {"statement": statement, "relation": relation, "is_done": is_done}
    return _template(sql, "with_short_lock", **values)


def _template(sql: Sql, name: str, /, **values: object) -> str:
    return re.sub(r"<(\w+)>", lambda match: str(values[match[1]]), sql[name])
