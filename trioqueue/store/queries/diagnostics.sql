-- name: server_state
select current_setting('server_version') as version, clock_timestamp() as now,
       current_setting('transaction_read_only')::boolean as is_read_only,
       current_setting('fsync')::boolean and current_setting('synchronous_commit') <> 'off'
           as is_durable

-- name: old_snapshots
-- Without pg_read_all_stats, another role's transaction shows no start, only its age in ids.
select format('session %%s (%%s)', pid, concat_ws(', ', usename, nullif(application_name, ''), state))
           as name,
       date_part('epoch', clock_timestamp() - xact_start) as seconds
from pg_stat_activity
where datname = current_database() and pid <> pg_backend_pid()
  and coalesce(backend_xmin, backend_xid) is not null
  and backend_type is distinct from 'autovacuum worker'
  and coalesce(xact_start < clock_timestamp() - %(seconds)s * interval '1 second',
               greatest(age(backend_xmin), age(backend_xid)) > 100000)
union all
select format('prepared transaction %%L', gid), date_part('epoch', clock_timestamp() - prepared)
from pg_prepared_xacts
where database = current_database()
  and prepared < clock_timestamp() - %(seconds)s * interval '1 second'
union all
select format('replication slot %%s', slot_name), null from pg_replication_slots
where age(xmin) > 100000
order by 2 desc nulls last

-- name: worker_problems
select problem, array_agg(name order by name) as workers
from {schema}.worker, unnest(problems) as problem
where not lost
group by problem order by problem limit 10

-- name: ids_repeat
select {schema}.ids_are_behind() or exists (select from {schema}.repeated_id)
