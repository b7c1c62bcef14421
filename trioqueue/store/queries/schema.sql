-- name: inspect_database
-- Reads the catalogue's tables, which, unlike its caches, see what was committed during a lock wait.
select current_setting('server_version_num')::integer,
       current_setting('server_encoding'),
       exists (
           select from pg_class join pg_namespace on pg_namespace.oid = relnamespace
           where nspname = %s and relname = 'migration'
       )

-- name: schema_version
-- With whether this release's functions are installed. Version 1 has no column for that.
select coalesce(max(version), 0),
       coalesce(bool_or(to_jsonb(migration) -> 'function_sets' @> '"{suffix}"'), false)
from {schema}.migration

-- name: missing_code
select name from unnest(%(names)s::text[]) as name
where not exists (
    select from pg_proc where pronamespace = %(schema)s::text::regnamespace and proname = name
    union all
    select from pg_type where typnamespace = %(schema)s::text::regnamespace and typname = name
)

-- name: lock_schema
-- A role's own limits are meant for its queries, and would end a wait that harms nobody.
set local statement_timeout = 0;
set local lock_timeout = 0;
select pg_advisory_xact_lock(hashtextextended('{schema}:migration', 0))
