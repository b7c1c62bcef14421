-- name: register_worker
insert into {schema}.worker (id, name, handles, schedules, shapes, peer_group, lease, schema_version)
values (%s, %s, %s::jsonb, %s::jsonb, %s::integer[], %s, {schema}.seconds(%s), %s)
on conflict do nothing

-- name: report_problems
update {schema}.worker set problems = %s::text[] where id = %s

-- name: renew
select * from {schema}.renew(%s, %s, %s)

-- name: rescue
select * from {schema}.rescue(%s)

-- name: retire
select count(*) from {schema}.retire(%s, 'released')

-- name: abandon
-- The lease must last for as long as the process may.
update {schema}.worker
set abandoned = %s::jsonb, lease = greatest(lease, {schema}.seconds(%s))
where id = %s

-- name: report_gone
select {schema}.report_gone(%s, %s)

-- name: report_overruns
update {schema}.worker set overruns = %s::jsonb where id = %s

-- name: list_workers
select id, name, handles as queues,
       array(select jsonb_object_keys(schedules) order by 1) as schedules,
       started_at, renewed_at, id in (select id from {schema}.live_worker) as live,
       cardinality({schema}.running_ids(id)) as running
from {schema}.worker order by name, started_at

-- name: declare_shapes
select {schema}.declare_shapes(%s::jsonb)

-- name: kind_histories
-- `kinds` is a kind's name and its aliases.
select own.kind, date_part('epoch', own.since) as since, own.replaced as is_replaced,
       coalesce(older.versions, '{}') as older_versions, coalesce(older.names, '{}') as older_names,
       array(
           select version from {schema}.kind_shape where kind = own.kind and since > own.since
       ) as newer_versions
from jsonb_to_recordset(%s::jsonb) as asked (kind text, version integer, kinds text[])
join {schema}.kind_shape as own on own.kind = asked.kind collate "C" and own.version = asked.version,
lateral (
    select array_agg(distinct version) as versions,
           array_agg(distinct name) filter (where name is not null) as names
    from {schema}.kind_shape left join unnest(names) as name on true
    where kind = any(asked.kinds) and since < own.since
) as older

-- name: reconsider_unfit
update {schema}.job set unfit_for = array_remove(unfit_for, %(worker)s::bigint)
where ctid = any(array(
    select ctid from {schema}.job where %(worker)s::bigint = any(unfit_for) for update skip locked
))
