-- name: record
id, kind, queue, state::text, args, result, attempt, max_attempts, crashes, interruptions,
priority, key, tags, metadata, errors::text, created_at, run_at, started_at, finished_at,
message_id

-- name: get_jobs
select {record} from {schema}.any_job where id = any(%s::bigint[])

-- name: filters
(%(states)s::text[] is null or state = any(%(states)s::text[]::{schema}.state[]))
and (%(queue)s::text is null or queue = %(queue)s)
and (%(kind)s::text is null or kind = %(kind)s)
and (%(key)s::text is null or key = %(key)s)
and (%(tag)s::text is null or %(tag)s = any(tags))
-- Lets the planner leave out a whole table.
and (%(live)s or finished_at is not null) and (%(finished)s or finished_at is null)

-- name: list_oldest_first
select {record} from {schema}.any_job where {filters} and id > coalesce(%(after)s::bigint, 0)
order by id limit %(limit)s

-- name: list_newest_first
select {record} from {schema}.any_job
where {filters} and (%(after)s::bigint is null or id < %(after)s)
order by id desc limit %(limit)s

-- name: newest_id
select max(id) from {schema}.any_job

-- name: matching_ids
select id from {schema}.any_job where {filters} and id > %(after)s and id <= %(through)s
order by id limit %(limit)s

-- name: count_jobs
select count(*) from {schema}.any_job where {filters}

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
