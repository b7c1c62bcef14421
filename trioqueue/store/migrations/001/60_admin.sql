-- Changes by hand. Each waits a bounded time for a job that an open transaction holds.

create function {schema}.stop_handlers(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    select pg_notify('{channel}', 'cancel ' || worker_id || ' ' || {schema}.token(claim, id))
    from {schema}.job where id = any(p_ids) and worker_id is not null
$$;

-- A waiting job ends at once. A running one ends when its worker has stopped the handler.
-- Returns the ids of those that ended.
create function {schema}.cancel_jobs(p_ids bigint[]) returns setof bigint
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
declare
    v_waiting tid[];
begin
    perform from {schema}.job where id = any(p_ids) order by id for update;
    with marked as (
        update {schema}.job set cancel_requested = true where id = any(p_ids)
        returning ctid, state
    )
    select array_agg(ctid) filter (where state <> 'running') into v_waiting from marked;
    return query
    select id from {schema}.set_back(v_waiting, null, '{"cause": "cancelled"}');
    perform {schema}.stop_handlers(p_ids);
end $$;

-- Runs a waiting job now, and gives a finished one at least one more attempt.
create function {schema}.retry_jobs(p_ids bigint[]) returns void
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
begin
    update {schema}.job
    set state = case when state in ('scheduled', 'retryable') then 'available' else state end,
        run_at = least(run_at, statement_timestamp())
    where id = any(p_ids) and run_at > statement_timestamp();

    with revived as (delete from {schema}.finished_job where id = any(p_ids) returning *)
    insert into {schema}.job (
        id, created_at, run_at, state, priority, attempt, max_attempts, interruptions,
        kind, queue, args, key, tags, metadata, errors
    )
    select id, created_at, statement_timestamp(), 'available', priority, attempt,
           greatest(max_attempts, attempt + 1), interruptions,
           kind, queue, args, key, tags, metadata, errors
    from revived;

    perform {schema}.announce(queue)
    from (select distinct queue from {schema}.job where id = any(p_ids)) as queues;
end $$;

create function {schema}.delete_jobs(p_ids bigint[]) returns setof bigint
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
begin
    perform from {schema}.job where id = any(p_ids) order by id for update;
    perform {schema}.stop_handlers(p_ids);
    return query delete from {schema}.job where id = any(p_ids) returning id;
    if found then
        perform pg_notify('{channel}_finished', '');
    end if;
    return query delete from {schema}.finished_job where id = any(p_ids) returning id;
end $$;

create function {schema}.set_paused(p_queue text, p_paused boolean) returns void
language sql as $$
    insert into {schema}.queue (name, paused) values (p_queue, p_paused)
    on conflict (name) do update set paused = p_paused;
    select pg_notify('{channel}', case when p_paused then 'pause ' else 'queue ' end || p_queue);
$$;

-- Deletes up to `p_most` jobs of these queues that have been in `p_state` for `p_age` seconds.
create function {schema}.prune(
    p_queues text[], p_state {schema}.state, p_age float8, p_most integer
) returns integer
language plpgsql {fixed_plans} as $$
declare
    v_deleted integer;
begin
    delete from {schema}.finished_job
    where ctid = any(array(
        select old.ctid from unnest(p_queues) as name,
        lateral (
            select ctid from {schema}.finished_job
            where state = p_state and queue = name
              and finished_at < statement_timestamp() - {schema}.seconds(p_age)
            order by finished_at
            for update skip locked
        ) as old
        limit p_most
    ));
    get diagnostics v_deleted = row_count;
    return v_deleted;
end $$;

-- Those that are finished or gone. Also asks to be told, for a while, of jobs that finish.
create function {schema}.ended_among(p_ids bigint[], p_seconds integer) returns setof bigint
language sql {fixed_plans} as $$
    select setval('{schema}.awaited_until', date_part('epoch', now())::bigint + p_seconds + 10)
    from {schema}.awaited_until
    where last_value < date_part('epoch', now()) + p_seconds + 5;

    select awaited from unnest(p_ids) as awaited
    where not exists (select from {schema}.job where id = awaited offset 0);
$$;
