"""What PostgreSQL's catalogue says of a schema, in a form that can be compared."""

from support.apps import sql

_OBJECTS = """
    with relation as (select * from pg_class where relnamespace = %(schema)s::regnamespace)
    select case relkind when 'v' then 'view' when 'c' then 'row type' else 'table' end,
           relname::text,
           jsonb_build_array(relkind, relpersistence, reloptions, pg_get_viewdef(oid), (
               select jsonb_agg(jsonb_build_array(
                   attname, format_type(atttypid, atttypmod), attnotnull, attidentity, attgenerated,
                   attcollation::regcollation, attstorage, pg_get_expr(adbin, adrelid)
               ) order by attnum)
               from pg_attribute left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
               where attrelid = relation.oid and attnum > 0 and not attisdropped
           ))
    from relation where relkind not in ('i', 'S')
    union all
    select 'index', relname, jsonb_build_array(pg_get_indexdef(oid), indisvalid)
    from relation join pg_index on indexrelid = oid
    union all
    select 'sequence', relname, to_jsonb(pg_sequence) - 'seqrelid'
    from relation join pg_sequence on seqrelid = oid
    union all
    select 'constraint', conrelid::regclass || ' ' || conname, to_jsonb(pg_get_constraintdef(oid))
    from pg_constraint where connamespace = %(schema)s::regnamespace
    union all
    select 'trigger', relname || ' ' || tgname, to_jsonb(pg_get_triggerdef(pg_trigger.oid))
    from relation join pg_trigger on tgrelid = relation.oid where not tgisinternal
    union all
    select 'enum', typname, jsonb_agg(enumlabel order by enumsortorder)
    from pg_type join pg_enum on enumtypid = pg_type.oid
    where typnamespace = %(schema)s::regnamespace group by typname
    union all
    select 'function', oid::regprocedure::text, to_jsonb(pg_get_functiondef(oid))
    from pg_proc where pronamespace = %(schema)s::regnamespace
"""
_CODE = "function", "row type", "view"


def describe(url, schema):
    """From each object's sort and name to its definition."""
    return {(sort, name): text for sort, name, text in sql(url, _OBJECTS, {"schema": schema})}


def without_code(objects):
    return {key: text for key, text in objects.items() if key[0] not in _CODE}


def assert_same_but_for_old_code(upgraded, fresh, old):
    """An upgrade keeps all of the old release's code, and leaves nothing else over."""
    assert {key: upgraded.get(key) for key in fresh} == fresh
    assert upgraded.keys() - fresh.keys() == old.keys() - without_code(old).keys() - fresh.keys()
