-- name: sweep_dependencies
select * from {schema}.sweep_dependencies(%s::bigint)

-- name: dependency_ids
select parent_id from {schema}.dependency where job_id = %s order by place limit %s::bigint

-- name: dependant_ids
select distinct job_id from {schema}.dependency where parent_id = %s order by job_id limit %s

-- name: steps
select name, result, finished_at from {schema}.step where job_id = %s order by finished_at

-- name: save_step
-- Takes no lock on the job, which its handler may be completing in another transaction.
with owned as (
    select id from {schema}.job where id = %(id)s and claim = %(claim)s and worker_id = %(worker)s
    union all
    select id from {schema}.finished_job
    where id = %(id)s and claim = %(claim)s and worker_id = %(worker)s
), saved as (
    insert into {schema}.step (job_id, name, result) select id, %(name)s, %(result)s from owned
    on conflict (job_id, name) do update set result = excluded.result
)
select exists (select from owned)
