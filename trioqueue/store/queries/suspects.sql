-- name: crashes
-- Of an unfinished job. From 3 on, the column `crashes` would take it out of `job_ready`.
(crashes + coalesce(more_crashes, 0::smallint))

-- name: waiting_suspects
select * from {schema}.waiting_suspects(%s, %s)

-- name: report_starts
-- The report need only outlive its process, so the commit does not wait for the disk.
update {schema}.worker set started = %s::bigint[], started_as_of = statement_timestamp()
where id = %s and set_config('synchronous_commit', 'off', true) = 'off'

-- name: repeated_suspects
select job.id, job.kind, {schema}.suspicion(its) as suspicion
from {schema}.suspect as its join {schema}.job on id = job_id
where job.suspect and deaths > 1
order by pinned desc, crowd, id
