-- name: list_steps
select name, result, hints, finished_at from {schema}.step where job_id = %s order by finished_at

-- name: save_step
select {schema}.save_step(%s::bigint, %s::bigint, %s::bigint, %s::text, %s::text, %s::text, %s)

-- name: write_marker
select {schema}.write_marker()
