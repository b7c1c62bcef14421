-- name: claim_jobs
select * from {schema}.claim_jobs(%s, %s, %s::jsonb, %s::jsonb)

-- name: large_args
select job_id, body from {schema}.large_args where job_id = any(%s::bigint[])

-- name: void_claim
select {schema}.void_claim(%s, %s)

-- name: release_unheld
select {schema}.release_unheld(%s, %s, %s::bigint[], %s::bigint[])

-- name: save_outcomes
select * from {schema}.save_outcomes(%s, %s::bigint[], %s::bigint[], %s::jsonb, %s::jsonb, %s)

-- name: complete_job
select {schema}.complete_job(
    %s::text::bigint, %s::text::bigint, %s::text::bigint, %s::text::jsonb
)::text

-- name: ended_attempts
select queue, state::text, date_part('epoch', coalesce(started_at, finished_at)), {attempt_fields}
from {schema}.finished_job, (select null::smallint) as none (more_crashes)
where id = any(%s::bigint[])
