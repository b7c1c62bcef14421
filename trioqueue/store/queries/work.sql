-- name: insert_one
select {schema}.insert_one(%s::text::jsonb)

-- name: insert_plain
select {schema}.insert_plain(%s, %s, %s, %s, %s)

-- name: insert_jobs
select {schema}.insert_jobs(%s::text::jsonb)

-- name: insert_guarded_jobs
select {schema}.insert_guarded_jobs(%s::text::jsonb, %s::text::integer)

-- name: declare_queues
select {schema}.declare_queues(%s::jsonb)

-- name: claim_jobs
select * from {schema}.claim_jobs(%s, %s, %s::jsonb, %s)

-- name: save_outcomes
select * from {schema}.save_outcomes(%s, %s::bigint[], %s::bigint[], %s::jsonb, %s::jsonb)

-- name: complete_job
select {schema}.complete_job(%s::bigint, %s::bigint, %s::bigint, %s::text)

-- name: ended_jobs
select queue, state::text, date_part('epoch', coalesce(started_at, finished_at)),
       id, kind, {args}, attempt, max_attempts, priority,
       date_part('epoch', run_at), date_part('epoch', created_at), key,
       {schema}.details(crashes, interruptions, tags, metadata, errors), message_id
from {schema}.finished_job where id = any(%s::bigint[])

-- name: register_worker
insert into {schema}.worker (id, name, handles, schedules, lease, schema_version)
values (%s, %s, %s::jsonb, %s::jsonb, {schema}.seconds(%s), %s)
on conflict do nothing

-- name: report_problems
update {schema}.worker set problems = %s::text[] where id = %s

-- name: renew
select * from {schema}.renew(%s, %s)

-- name: rescue
select * from {schema}.rescue(%s)

-- name: void_claim
select {schema}.void_claim(%s, %s)

-- name: release_strays
select {schema}.release_strays(%s, %s, %s::bigint[], %s::bigint[])

-- name: retire
select count(*) from {schema}.retire(%s, 'released')

-- name: record_activity
select {schema}.record_activity(%s::jsonb)

-- name: prune
select {schema}.prune(%s::text[], %s::{schema}.state, %s, %s)

-- name: prune_windows
select {schema}.prune_windows(%s)

-- name: listen
listen {channel}

-- name: listen_finished
listen {channel}_finished

-- name: ping
select 1
