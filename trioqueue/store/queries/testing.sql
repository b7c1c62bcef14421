-- name: record_publishes
-- Only in the test kit's schemas: a message that nobody subscribes to is otherwise not stored.
create table {schema}.published_message (
    position bigint generated always as identity, topic text, args text, args_hints text
);
alter function {schema}.publish rename to publish_unrecorded;
create function {schema}.publish(p_topic text, p_groups jsonb, p_count integer) returns text
language sql as $$
    insert into {schema}.published_message (topic, args, args_hints)
    select p_topic, args, args_hints from ({new_jobs}) as new;
    select {schema}.publish_unrecorded(p_topic, p_groups, p_count);
$$;
create function {schema}.empty_everything() returns void
language plpgsql set lock_timeout = '200ms' as $$
declare
    v_table regclass;
begin
    for v_table in
        select oid from pg_class
        where relnamespace = '{schema}'::regnamespace and relkind = 'r' and relname <> 'migration'
    loop
        -- The lock finds a transaction that an earlier test left open.
        execute format('lock table %s in exclusive mode', v_table);
        if pg_relation_size(v_table) > 0 then
            execute format('delete from %s', v_table);
        end if;
    end loop;
    perform setval(oid, 1, false) from pg_class
    where relnamespace = '{schema}'::regnamespace and relkind = 'S';
end $$

-- name: empty_everything
select {schema}.empty_everything()

-- name: drop_schema
set lock_timeout = '1s'; drop schema if exists {schema} cascade

-- name: published_data
select args, args_hints from {schema}.published_message where topic = %s::text order by position

-- name: inserted_args
select args, args_hints from {schema}.any_job
where kind in (select jsonb_array_elements_text(%s::text::jsonb)) order by id

-- name: is_unfit
(unfit_for && array(select id from {schema}.live_worker))

-- name: unfinished_work
-- Of the jobs that a process handles: whether each is due or running, or else could be made due.
select job.id, job.kind, case
    when state = 'running' then true
    when state = 'pending' then exists (
        select from {schema}.dependency
        where job_id = job.id and state = 'waiting'
          and not exists (select from {schema}.job where id = parent_id)
    )
    else {schema}.shown_state(state, run_at) = 'available' and (
        ordered is not true or key is null or job.id = (
            select id from {schema}.job as first where (queue, key) = (job.queue, job.key)
            order by started_at is null, id limit 1
        )
    ) end as is_due,
    state in ('scheduled', 'retryable') as is_later, state = 'running' as is_running
from {schema}.job left join {schema}.queue on queue.name = job.queue
where %s::text::jsonb -> job.queue ? job.kind and (paused is not true or state = 'running')
  and {is_unfit} is not true
union all
select job_id, 'its hooks', true, false, true from {schema}.unreported
where exists (select from {schema}.live_worker where handles <> '{}')
order by id

-- name: unhandled_work
-- What a process leaves to others: due, or else, if asked, waiting only for its time.
select distinct kind, queue from {schema}.job
where ((%s::text::jsonb -> queue ? kind) is not true or {is_unfit})
  and ({schema}.shown_state(state, run_at) = 'available'
       or %s::boolean and state in ('scheduled', 'retryable'))
order by kind, queue
