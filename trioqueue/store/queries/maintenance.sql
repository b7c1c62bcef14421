-- name: declare_retention
select {schema}.declare_retention(%s::text[], %s::jsonb)

-- name: prune
select * from {schema}.prune(%s::text[], %s::jsonb, %s)

-- name: prune_windows
select {schema}.prune_windows(%s)

-- name: sweep_dependencies
select * from {schema}.sweep_dependencies(%s::bigint)

-- name: take_unreported
delete from {schema}.unreported
where job_id in (select job_id from {schema}.unreported limit %s for update skip locked)
returning job_id

-- name: mend_ids
select {schema}.mend_ids(false)

-- name: mend_ids_thoroughly
select {schema}.mend_ids(true)

-- name: prune_key_changes
select {schema}.prune_key_changes(%s)
