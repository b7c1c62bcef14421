-- name: fixed_plans
-- The tables swing between empty and huge faster than their statistics follow, so the hot
-- functions leave the planner no choice but index and row-address lookups.
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan

-- name: args
coalesce(args, (select body from {schema}.large_args where job_id = id))

-- name: is_takeable
-- For a claim's candidates. A row that nobody has ever locked has no `xmax`.
case when unique_running is null or xmax = 0 then true else {schema}.take_twin(ctid) end

-- name: inspect_database
-- Reads the catalogue's tables, which, unlike its caches, see what was committed during a lock wait.
select current_setting('server_version_num')::integer,
       current_setting('server_encoding'),
       exists (select from pg_namespace where nspname = %s),
       exists (
           select from pg_class join pg_namespace on pg_namespace.oid = relnamespace
           where nspname = %s and relname = 'migration'
       )

-- name: schema_version
select coalesce(max(version), 0) from {schema}.migration

-- name: lock_schema
select pg_advisory_xact_lock(hashtextextended('{schema}:migration', 0))

-- name: create_schema
create schema if not exists {schema}

-- name: record_version
insert into {schema}.migration (version) values ({version})
