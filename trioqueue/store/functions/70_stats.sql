-- Statistics whose cost does not grow with the number of jobs.

-- Every queue that has jobs, stored settings or a worker, at the cost of a few index look-ups each.
create function {schema}.queue_names() returns setof text
language sql stable {fixed_plans} as $$
    with recursive ready (name) as (
        select '' collate "C"
        union all
        select (select queue from {schema}.job
                where queue > name and {is_ready}
                order by queue limit 1)
        from ready where name is not null
    ), not_ready (name) as (
        select '' collate "C"
        union all
        select (select queue from {schema}.job
                where queue > name and {is_not_ready}
                order by queue limit 1)
        from not_ready where name is not null
    )
    select name from (
        select name from ready
        union select name from not_ready
        union select {schema}.finished_queues(final)
              from unnest('{completed,cancelled,discarded}'::{schema}.state[]) as final
        union select name from {schema}.queue
        union select jsonb_object_keys(handles) from {schema}.worker where not lost
    ) as names
    where name <> ''
$$;

-- A queue's due jobs: the first `p_most` of each stored state.
create function {schema}.due_jobs(p_queue text, p_most integer)
returns table (kind text, run_at timestamptz, unfit_for bigint[])
language sql stable as $$
    (select kind, run_at, unfit_for from {schema}.job
     where queue = p_queue and {is_ready}
     order by priority, run_at limit p_most)
    union all
    select due.* from unnest('{available,scheduled,retryable}'::{schema}.state[]) as stored,
    lateral (
        select kind, run_at, unfit_for from {schema}.job
        where queue = p_queue and state = stored and {is_not_ready}
          and run_at <= statement_timestamp()
        order by run_at limit p_most
    ) as due
$$;

-- The first due jobs by kind, with the unhandled kinds that the last census found further back,
-- and by whether a live worker would take them.
-- `unfit` means that live workers
-- handle the kind, but each has found those jobs' args to be from newer code.
create function {schema}.due_by_kind(p_queue text, p_most integer)
returns table (kind text, jobs bigint, oldest timestamptz, handled boolean, unfit boolean)
language sql stable {fixed_plans} as $$
    select kind, sum(jobs)::bigint, min(oldest), handled, bool_or(workers <> '{}' and not handled)
    from (
        with front as (
            select kind, unfit_for, count(*) as jobs, min(run_at) as oldest
            from {schema}.due_jobs(p_queue, p_most) group by kind, unfit_for
        )
        select * from front
        union all
        select far.kind, null, far.jobs, last.run_at from {schema}.unhandled_kind as far,
        lateral (select run_at from {schema}.job where id = far.job_id offset 0) as last
        where far.queue = p_queue and far.kind not in (select kind from front)
          and (select sum(jobs) from front) >= p_most
    ) as due,
    lateral (
        select array(select id from {schema}.live_worker where handles -> p_queue ? kind)
    ) as live (workers),
    lateral (select not workers <@ coalesce(unfit_for, '{}')) as verdict (handled)
    group by kind, handled
$$;

-- Among the `p_most` jobs after the id `p_after`, those that have been due for `p_due_for` seconds
-- with no live worker for their kind.
create function {schema}.census(
    p_after bigint, p_most integer, p_due_for float8, out found json, out last_id bigint
)
language sql stable {fixed_plans} as $$
    with kinds as (
        select queue, kind, count(*) as read, max(id) as last_id,
               count(*) filter (where is_due) as jobs, max(id) filter (where is_due) as job_id
        from (
            select id, queue, kind, state in ('available', 'scheduled', 'retryable')
                   and run_at < statement_timestamp() - {schema}.seconds(p_due_for) as is_due
            from {schema}.job where id > p_after order by id limit p_most
        ) as job
        group by queue, kind
    )
    select json_agg(kinds) filter (
               where jobs > 0
                 and not exists (select from {schema}.live_worker where handles -> queue ? kind)
           ),
           case when sum(read) = p_most then max(last_id) end
    from kinds
$$;

create function {schema}.store_census(p_found jsonb) returns void
language sql as $$
    select pg_advisory_xact_lock({schema}.lock_key('census'));
    delete from {schema}.unhandled_kind;
    insert into {schema}.unhandled_kind
    select * from jsonb_populate_recordset(null::{schema}.unhandled_kind, p_found);
$$;

-- A queue's jobs by state, counting no further than `p_most`.
create function {schema}.count_states(p_queue text, p_most integer)
returns table (state {schema}.state, jobs bigint)
language sql stable {fixed_plans} as $$
    select stored, (
        select count(*) from (
            select from {schema}.job
            where queue = p_queue and state = stored and {is_not_ready}
              and run_at > case when stored in ('scheduled', 'retryable')
                                then statement_timestamp() else '-infinity' end
            limit p_most
        ) as counted
    )
    from unnest('{pending,scheduled,running,retryable}'::{schema}.state[]) as stored
    union all
    select stored, (
        select count(*) from (
            select from {schema}.finished_job where queue = p_queue and state = stored
            order by kind, finished_at limit p_most
        ) as counted
    )
    from unnest('{completed,cancelled,discarded}'::{schema}.state[]) as stored
$$;

-- Estimates counts from about 400 pages of each table. The seed is fixed, so that the estimate
-- changes only when the jobs do.
create function {schema}.sample_states()
returns table (queue text, state {schema}.state, jobs float8)
language plpgsql stable set jit = off as $$
#variable_conflict use_column
declare
    v_pages constant float8 := 400 * current_setting('block_size')::integer;
    v_live float8 := least(1, v_pages / (pg_relation_size('{schema}.job') + 1));
    v_finished float8 := least(1, v_pages / (pg_relation_size('{schema}.finished_job') + 1));
begin
    return query
    select queue collate "default", {schema}.shown_state(state, run_at), count(*) / v_live
    from {schema}.job tablesample system (100 * v_live) repeatable (0) group by 1, 2
    union all
    select queue collate "default", state, count(*) / v_finished
    from {schema}.finished_job tablesample system (100 * v_finished) repeatable (0)
    group by 1, 2;
end $$;

-- Adds a worker's counts to the current period of 5 s, 1 min and 15 min. Each length has a ring of
-- 128 slots, and a slot that still holds an earlier period is overwritten.
create function {schema}.record_activity(p_queues jsonb) returns void
language sql as $$
    insert into {schema}.activity as old
    select seconds, period % 128, queue, period, completed, failed, longest_wait
    from jsonb_to_recordset(p_queues)
             as report (queue text, completed bigint, failed bigint, longest_wait float8),
         unnest('{5,60,900}'::integer[]) as seconds,
         lateral (select floor(date_part('epoch', now()) / seconds)::bigint) as this (period)
    order by 1, 2, 3
    on conflict (seconds, slot, queue) do update
    set (period, completed, failed, longest_wait) = (
        select excluded.period, excluded.completed + same * old.completed,
               excluded.failed + same * old.failed,
               greatest(excluded.longest_wait, same * old.longest_wait)
        from (select (old.period = excluded.period)::integer) as ring (same)
    )
$$;
