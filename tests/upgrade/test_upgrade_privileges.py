"""After an upgrade, each role may do what it could before, with no new grant, and no more."""

import pytest
from deployment import old_fleet_at_work

from support.processes import TESTS

ONLY_NAMED_ROLES_EXECUTE = """
    revoke execute on all functions in schema trioqueue from public;
    grant execute on all functions in schema trioqueue to shop;
"""
# The functions that exist stay open to all, but later ones would not be.
CLOSED_BY_DEFAULT = "alter default privileges revoke execute on functions from public;"

OWNERS = """
    select relowner::regrole::text from pg_class where relnamespace = '{schema}'::regnamespace
    union select proowner::regrole::text from pg_proc where pronamespace = '{schema}'::regnamespace
    union select typowner::regrole::text from pg_type where typnamespace = '{schema}'::regnamespace
"""
# For each sort of object, whether the role may use it: one row if that is the same for all.
MAY_USE = """
    select 'function', has_function_privilege(%(role)s, oid, 'execute')
    from pg_proc where pronamespace = '{schema}'::regnamespace
    union
    select 'sequence', has_sequence_privilege(%(role)s, oid, 'usage')
    from pg_class where relnamespace = '{schema}'::regnamespace and relkind = 'S'
    union
    select privilege, has_table_privilege(%(role)s, oid, privilege)
    from pg_class, unnest('{select,insert,update,delete,truncate}'::text[]) as privilege
    where relnamespace = '{schema}'::regnamespace and relkind in ('r', 'v')
    order by 1, 2
"""


@pytest.mark.parametrize(
    ("upgrader", "hardening"),
    [
        pytest.param("owner", "", id="the manual's grants"),
        pytest.param("owner", ONLY_NAMED_ROLES_EXECUTE, id="execute revoked"),
        pytest.param("owner", CLOSED_BY_DEFAULT, id="execute revoked by default"),
        pytest.param("superuser", ONLY_NAMED_ROLES_EXECUTE, id="upgraded by a superuser"),
    ],
)
def test_roles_keep_their_privileges(deployment, own_database, schema, upgrader, hardening):
    owner, shop, stranger = (f"{schema}_{role}" for role in ("owner", "shop", "stranger"))
    as_owner, as_shop = (own_database.replace("postgres@", f"{role}@") for role in (owner, shop))
    manual = (TESTS.parent / "docs/database.md").read_text()
    grants = manual.partition("```sql\n")[2].partition("```")[0] + hardening

    deployment.url = own_database
    for role in owner, shop, stranger:
        deployment.sql(f"create role {role} login")
    deployment.sql(f"create schema {schema} authorization {owner}")
    deployment.set_up_old_schema(as_owner)
    deployment.url = as_owner
    deployment.sql(grants.replace("trioqueue", schema).replace("shop", shop))

    def privileges():
        return [deployment.sql(MAY_USE, {"role": role}) for role in (shop, stranger)]

    before = privileges()
    deployment.url = as_shop
    with old_fleet_at_work(deployment, migrate=False):
        deployment.upgrade(as_owner if upgrader == "owner" else own_database)
        assert privileges() == before
        assert deployment.sql(OWNERS) == [(owner,)]
