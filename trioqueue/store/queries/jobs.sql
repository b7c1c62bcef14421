-- name: record
id, kind, queue, state::text, args, result, attempt, max_attempts, crashes, interruptions,
priority, key, tags, metadata, errors::text, created_at, run_at, started_at, finished_at,
message_id, result_error, worker_id, suspicion, overrun

-- name: get_jobs
select {schema}.get_jobs(%s::bigint[])

-- name: due_among
select id, kind, queue, key from {schema}.job
where id = any(%s::bigint[]) and {schema}.shown_state(state, run_at) = 'available'

-- name: queues
-- Queues are always named, so that the indexes that begin with the queue serve other filters too.
coalesce(%(queues)s::text[], array(select {schema}.queue_names()))

-- name: bounds
(%(above)s::bigint is null or id > %(above)s)
and (%(up_to)s::bigint is null or id <= %(up_to)s)
and (%(ids)s::bigint[] is null or id = any(%(ids)s::bigint[]))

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
union all (select id {finished} and not (select has_all from probe) order by id limit %(limit)s::bigint)
union all (select id {live} order by id limit %(limit)s::bigint)
order by id limit %(limit)s::bigint

-- name: newest_ids
{few_finished}
select id from few where (select has_all from probe) and {bounds}
union all (
    select id {finished} and not (select has_all from probe) order by id desc limit %(limit)s::bigint
)
union all (select id {live} order by id desc limit %(limit)s::bigint)
order by id desc limit %(limit)s::bigint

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

-- name: lock_for_waiting
-- The rows whose locks would keep a job from finishing: its own, those of all that it waits for or
-- follows in an ordered key, and those of their queues that are paused.
with recursive needed (id) as (
    select %s::bigint
    union
    select parent_id from {schema}.dependency join needed on job_id = id where state = 'waiting'
), unstarted as (
    select id, queue, key from {schema}.job
    where id = any(array(select id from needed)) and state <> 'running'
), ahead as (
    select earlier.id from unstarted join {schema}.queue on name = queue and ordered,
    lateral (
        select id from {schema}.job
        where queue = unstarted.queue and key = unstarted.key and id < unstarted.id
        limit 1000
    ) as earlier
)
select (select count(*) from (
           select from {schema}.job
           where id = any(array(select id from needed union select id from ahead))
           order by id for update
       ) as unfinished),
       (select count(*) from (
           select from {schema}.finished_job where id = any(array(select id from needed))
           order by id for update
       ) as finished),
       (select count(*) from (
           select from {schema}.queue where paused and name in (select queue from unstarted)
           for share
       ) as paused)

-- name: cancel_jobs
select * from {schema}.cancel_jobs(%s::bigint[], %s::{schema}.state[], %s)

-- name: retry_jobs
select unnest({schema}.retry_jobs(%s::bigint[], %s::{schema}.state[], %s))

-- name: delete_jobs
select unnest({schema}.delete_jobs(%s::bigint[], %s::{schema}.state[]))

-- name: holder_of_unique_key
select id from {schema}.job
where unique_key = (select unique_key from {schema}.finished_job where id = %s)

-- name: dependency_ids
select parent_id from {schema}.dependency where job_id = %s order by place limit %s::bigint

-- name: dependant_ids
select distinct job_id from {schema}.dependency where parent_id = %s order by job_id limit %s
