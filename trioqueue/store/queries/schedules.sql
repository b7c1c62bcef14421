-- name: now
select statement_timestamp()

-- name: declare_schedule
select {schema}.declare_schedule(%s, %s, %s, %s)

-- name: survey_schedules
select * from {schema}.survey_schedules(%s)

-- name: advance_schedule
select {schema}.advance_schedule(%s, %s, %s, %s, %s)

-- name: note_tick
update {schema}.schedule set last_job_id = %s where name = %s

-- name: resign
select {schema}.resign(%s)

-- name: list_schedules
select name, spec as schedule, next_at, last_at, last_job_id,
       exists (select from {schema}.live_worker where schedules ? schedule.name) as active
from {schema}.schedule order by name

-- name: remove_schedule
select {schema}.remove_schedule(%s)
