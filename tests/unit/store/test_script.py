import pytest

from trioqueue.store.script import SEPARATOR, as_script, migration_statements, split_statements
from trioqueue.store.sql import Sql, latest_version


@pytest.mark.parametrize(
    "statement",
    [
        "select 'a;b'",
        "select 'it''s; here'",
        "select '--'",
        "select 1 -- it's; here\n+ 1",
        "do $$ begin perform 1; end $$",
        "do $outer$ begin execute $$a;$$; perform ';'; end $outer$",
        "select $1, $2",
    ],
)
def test_only_a_semicolon_outside_strings_bodies_and_comments_ends_a_statement(statement):
    assert split_statements(f"{statement};\n\n{statement};\n-- the end\n") == [statement] * 2


@pytest.mark.parametrize("from_version", range(latest_version() + 1))
def test_a_printed_script_splits_into_its_statements_at_the_separator(from_version):
    statements = migration_statements(Sql("jobs"), from_version)
    before, *parts = as_script(statements).split(SEPARATOR)
    assert before == ""
    assert [part.rstrip().removesuffix(";") for part in parts] == statements
