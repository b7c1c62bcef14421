-- name: record
id, kind, queue, state::text, args, result, attempt, max_attempts, crashes, interruptions,
priority, key, tags, metadata, errors::text, created_at, run_at, started_at, finished_at,
message_id

-- name: get_jobs
select {record} from {schema}.any_job where id = any(%s::bigint[])

-- name: queues
-- Queues are always named, so that the indexes that begin with the queue serve other filters too.
coalesce(%(queues)s::text[], array(select {schema}.queue_names()))

-- name: bounds
(%(above)s::bigint is null or id > %(above)s)
and (%(up_to)s::bigint is null or id <= %(up_to)s)

-- name: filters
queue = any({queues}) and state = any(%(stored)s::{schema}.state[])
and (%(kind)s::text is null or kind = %(kind)s)
and (%(key)s::text is null or key = %(key)s)
and (%(tag)s::text is null or tags @> array[%(tag)s::text])
and {bounds}

-- name: live
from {schema}.job where %(live)s and {filters}
and (state not in ('scheduled', 'retryable')
     or {schema}.shown_state(state, run_at) = any(%(states)s::{schema}.state[]))

-- name: finished
from {schema}.finished_job where %(finished)s and {filters}

-- name: few_finished
-- Going by id is quick only if many jobs match, and statistics cannot tell that a kind is never
-- in a queue. So this looks first. A key or a tag has an index of its own.
with few as materialized (
    select id from unnest(%(stored)s::{schema}.state[]) as wanted, unnest({queues}) as name,
    lateral (
        select id from {schema}.finished_job
        where state = wanted and queue = name and (%(kind)s::text is null or kind = %(kind)s)
        order by kind, finished_at limit 3000
    ) as found
    where %(finished)s and num_nonnulls(%(key)s::text, %(tag)s::text) = 0
    limit 3000
), probe as materialized (
    select count(*) < 3000 and num_nonnulls(%(key)s::text, %(tag)s::text) = 0 as has_all from few
)

-- name: oldest_ids
{few_finished}
select id from few where (select has_all from probe) and {bounds}
union all (select id {finished} and not (select has_all from probe) order by id limit %(limit)s)
union all (select id {live} order by id limit %(limit)s)
order by id limit %(limit)s

-- name: newest_ids
{few_finished}
select id from few where (select has_all from probe) and {bounds}
union all (
    select id {finished} and not (select has_all from probe) order by id desc limit %(limit)s
)
union all (select id {live} order by id desc limit %(limit)s)
order by id desc limit %(limit)s

-- name: list_oldest_first
select {record} from {schema}.any_job where id = any(array({oldest_ids})) order by id

-- name: list_newest_first
select {record} from {schema}.any_job where id = any(array({newest_ids})) order by id desc

-- name: newest_id
select max(id) from {schema}.any_job

-- name: count_jobs
select (select count(*) {live}) + (select count(*) {finished})

-- name: ended_among
select * from {schema}.ended_among(%s::bigint[], %s::integer)

-- name: cancel_jobs
select * from {schema}.cancel_jobs(%s::bigint[])

-- name: retry_jobs
select {schema}.retry_jobs(%s::bigint[], %s)

-- name: delete_jobs
select * from {schema}.delete_jobs(%s::bigint[])

-- name: set_paused
select {schema}.set_paused(%s, %s)

-- name: queue_stats
select name,
       (select to_json(queue) from {schema}.queue where queue.name = names.name collate "C"),
       (select json_object_agg(state, jobs) from {schema}.count_states(name, %(most)s)),
       due.jobs, due.age, due.unhandled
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
select name, kind, jobs
from {schema}.queue_names() as name, {schema}.due_by_kind(name, %s)
where not handled and oldest < statement_timestamp() - {schema}.seconds(%s)

-- name: activity
-- The current period is left out: it is still being counted.
select to_timestamp(wanted * %(seconds)s::integer), coalesce(sum(completed), 0)::bigint,
       coalesce(sum(failed), 0)::bigint, coalesce(max(longest_wait), 0)
from (select floor(date_part('epoch', now()) / %(seconds)s::integer)::bigint) as this (now),
     generate_series(this.now - %(periods)s::integer, this.now - 1) as wanted
left join {schema}.activity
    on seconds = %(seconds)s::integer and period = wanted
   and (%(queue)s::text is null or queue = %(queue)s)
group by wanted order by wanted

-- name: list_workers
select id, name, handles::text, array(select jsonb_object_keys(schedules) order by 1),
       started_at, renewed_at, id in (select id from {schema}.live_worker),
       cardinality({schema}.running_ids(id))
from {schema}.worker order by name, started_at
