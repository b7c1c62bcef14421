-- name: declare_queues
select {schema}.declare_queues(%s::jsonb)

-- name: worked_by_first_release
select queue, name from {schema}.live_worker, unnest(%s::text[]) as queue
where schema_version = 1 and handles ? queue

-- name: set_paused
select {schema}.set_paused(%s, %s)

-- name: queue_stats
select name,
       (select to_json(queue) from {schema}.queue where queue.name = names.name collate "C")
           as stored,
       (select json_object_agg(state, jobs) from {schema}.count_states(name, %(most)s)) as counts,
       due.jobs as available, due.age as oldest_due_age, due.unhandled
from {schema}.queue_names() as names (name),
lateral (
    select coalesce(sum(jobs), 0)::bigint,
           date_part('epoch', statement_timestamp() - min(oldest)),
           json_object_agg(kind, jobs) filter (where not handled)
    from {schema}.due_by_kind(name, %(most)s)
) as due (jobs, age, unhandled)
order by name

-- name: sample_states
select queue, state::text, jobs from {schema}.sample_states()

-- name: unhandled
select name as queue, kind, jobs, unfit
from {schema}.queue_names() as name, {schema}.due_by_kind(name, %s)
where not handled and oldest < statement_timestamp() - {schema}.seconds(%s)

-- name: census
select * from {schema}.census(%s, %s, %s)

-- name: takes_census
select %(worker)s = min(id) and exists (
    select from {schema}.queue_names() as name
    where (select sum(jobs) from {schema}.due_by_kind(name, %(most)s)) >= %(most)s
)
from {schema}.live_worker where schema_version > 1

-- name: store_census
select {schema}.store_census(%s::jsonb)

-- name: activity
-- The current period is left out: it is still being counted.
select to_timestamp(wanted * %(seconds)s::integer) as start, %(seconds)s::integer as seconds,
       coalesce(sum(completed), 0)::bigint as completed, coalesce(sum(failed), 0)::bigint as failed,
       coalesce(max(longest_wait), 0) as longest_wait
from (select floor(date_part('epoch', now()) / %(seconds)s::integer)::bigint) as this (now),
     generate_series(this.now - %(periods)s::integer, this.now - 1) as wanted
left join {schema}.activity
    on seconds = %(seconds)s::integer and period = wanted
   and (%(queue)s::text is null or queue = %(queue)s)
group by wanted order by wanted

-- name: record_activity
select {schema}.record_activity(%s::jsonb)
