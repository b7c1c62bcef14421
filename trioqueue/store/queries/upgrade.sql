-- The statements that a migration script is built of. `<name>` is filled in by `script.py`.

-- name: check_version
do $step$
declare
    v_found integer := 0;
begin
    if to_regclass('{schema}.migration') is not null then
        select coalesce(max(version), 0) into v_found from {schema}.migration;
    end if;
    if v_found not between <first> and <last> then
        raise exception using message = 'this script takes the schema {schema} from version '
            || '<first> to <last>, but it is at version ' || v_found;
    end if;
end $step$

-- name: create_schema
-- Even IF NOT EXISTS takes the right to create schemas, which its owner may lack.
do $step$
begin
    if to_regnamespace('{schema}') is null then
        create schema {schema};
    end if;
end $step$

-- name: first_migration
-- Nothing uses these tables yet, so they are all made at once.
do $step$
begin
    if to_regclass('{schema}.migration') is not null then
        return;
    end if;
<statements>;
end $step$

-- name: create_type
do $step$
begin
<statement>;
exception when duplicate_object then
    null;
end $step$

-- name: has_column
exists (select from pg_attribute where attrelid = v_relation and attname = '<column>')

-- name: has_index
to_regclass('{schema}.<index>') is not null

-- name: note_waiting_keys
do $step$
begin
    perform {schema}.note_all_keys(name, '') from {schema}.queue where {schema}.heeds_keys(queue);
end $step$

-- name: with_short_lock
-- Whoever comes later queues behind a wait for an exclusive lock, so that wait is kept short, and
-- repeated. The weaker lock before it holds up no job, and outwaits autovacuum, which gives way.
do $step$
declare
    v_relation constant regclass := to_regclass('<relation>');
    v_own_timeout constant text := current_setting('lock_timeout');
    v_give_up_at constant timestamptz := clock_timestamp() + interval '10 minutes';
    v_tries integer := 0;
    v_waiting text;
begin
    loop
        begin
            v_tries := v_tries + 1;
            exit when <is_done>;
            if v_relation is not null then
                perform set_config('lock_timeout', '3s', true);
                lock table <relation> in share update exclusive mode;
                exit when <is_done>;
            end if;
            perform set_config('lock_timeout', least(100 * v_tries, 400)::text, true);
<statement>;
            exit;
        exception when lock_not_available or deadlock_detected then
            select concat(
                'the upgrade is waiting for the transactions that use ', v_relation,
                ' to end (sessions ', string_agg(distinct coalesce(pid::text, 'prepared'), ', '), ')'
            ) into v_waiting
            from pg_locks
            where relation = v_relation and granted and pid is distinct from pg_backend_pid()
              and database = (select oid from pg_database where datname = current_database());
            if clock_timestamp() > v_give_up_at then
                raise lock_not_available using message = v_waiting;
            elsif mod(v_tries, 10) = 3 then
                raise warning using message = v_waiting;
            end if;
            perform pg_sleep(least(0.2 * v_tries, 2));
        end;
    end loop;
    perform set_config('lock_timeout', v_own_timeout, true);
end $step$

-- name: share_grants
-- New tables and views follow the job table, and sequences its sequence.
-- Whoever may call an older function may call the new
-- ones, which run with their caller's rights.
do $step$
declare
    v_schema constant regnamespace := '{schema}';
    v_job constant regclass := '{schema}.job';
    v_owner constant regrole := (select relowner from pg_class where oid = v_job);
    v_change text;
begin
    for v_change in
        with new (sort, name, owner) as (
            select case relkind when 'c' then 'type' when 'S' then 'sequence' else 'table' end,
                   oid::regclass::text, relowner
            from pg_class
            where relnamespace = v_schema and relkind in ('r', 'v', 'c', 'S')
              and (relname ~ '_{suffix}$' or relname = any('<tables>'::text[]))
            union all
            select 'function', oid::regprocedure::text, proowner from pg_proc
            where pronamespace = v_schema and proname ~ '_{suffix}$'
        ), old as (
            select 'table' as sort, acl.* from pg_class, aclexplode(relacl) as acl where oid = v_job
            union
            select 'sequence', acl.* from pg_class, aclexplode(relacl) as acl
            where oid = '{schema}.job_id_seq'::regclass
            union
            select 'function', acl.*
            from pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner))) as acl
            where pronamespace = v_schema and proname !~ '_{suffix}$' and proname <> 'insert_job'
        )
        select concat_ws(' ', 'alter', sort, name, 'owner to', v_owner) from new
        where owner <> v_owner
        union all
        select concat_ws(' ', 'revoke all on function', name, 'from public') from new
        where sort = 'function'
          and (select bool_and(grantee <> 0) from old where sort = 'function')
        union all
        select concat_ws(
            ' ', 'grant', privilege_type, 'on', sort, name, 'to',
            case grantee when 0 then 'public' else grantee::regrole::text end,
            case when is_grantable then 'with grant option' end
        )
        from new join old using (sort)
        where grantee <> v_owner
    loop
        execute v_change;
    end loop;
end $step$

-- name: record_version
insert into {schema}.migration as old (version, function_sets)
select version, case when version = <last> then array['{suffix}'] else '{}' end
from generate_series(1, <last>) as version
on conflict (version) do update
set function_sets = array_remove(old.function_sets, '{suffix}') || excluded.function_sets
