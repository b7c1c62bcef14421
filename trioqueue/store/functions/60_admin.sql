-- Changes by hand. Each waits a bounded time for a job that an open transaction holds.

create function {schema}.stop_handlers(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    select pg_notify('{channel}', 'cancel ' || worker_id || ' ' || {schema}.token(claim, id))
    from {schema}.job where id = any(p_ids) and worker_id is not null
$$;

-- A waiting job ends at once. A running one ends when its worker has stopped the handler.
-- Returns the ids of those that ended, dependants included.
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
    perform {schema}.stop_waiting(p_ids);
    return query select {schema}.resolve(p_ids);
end $$;

-- Runs a waiting job now. A finished one gets at least one more attempt, or with `p_afresh` all
-- of them; it keeps its steps unless it had completed, and waits again for unmet dependencies.
create function {schema}.retry_jobs(p_ids bigint[], p_afresh boolean) returns void
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
begin
    update {schema}.job
    set state = case when state in ('scheduled', 'retryable') then 'available' else state end,
        run_at = least(run_at, statement_timestamp())
    where id = any(p_ids) and run_at > statement_timestamp();

    with revived as (delete from {schema}.finished_job where id = any(p_ids) returning *),
    steps as (
        delete from {schema}.step
        where job_id = any(array(select id from revived where state = 'completed'))
    ),
    edges as (
        update {schema}.dependency set state = 'waiting'
        where job_id = any(array(select id from revived)) and state = 'dropped'
        returning job_id
    )
    insert into {schema}.job (
        id, created_at, run_at, state, priority, attempt, max_attempts, interruptions,
        kind, queue, args, key, tags, metadata, errors, message_id
    )
    select id, created_at, statement_timestamp(),
           case when id in (select job_id from edges) then 'pending'::{schema}.state
                else 'available' end,
           priority, case when p_afresh then 0 else attempt end,
           case when p_afresh then max_attempts else greatest(max_attempts, attempt + 1) end,
           interruptions, kind, queue, args, key, tags, metadata, errors, message_id
    from revived;

    perform {schema}.announce(queue)
    from (select distinct queue from {schema}.job where id = any(p_ids)) as queues;
end $$;

-- What belongs to jobs that are gone.
create function {schema}.forget(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    delete from {schema}.large_args where job_id = any(p_ids);
    delete from {schema}.step where job_id = any(p_ids);
    delete from {schema}.dependency where job_id = any(p_ids);
$$;

create function {schema}.delete_jobs(p_ids bigint[]) returns setof bigint
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
begin
    perform from {schema}.job where id = any(p_ids) order by id for update;
    perform {schema}.stop_handlers(p_ids);
    perform {schema}.announce(queue) from (
        select distinct queue from {schema}.job where id = any(p_ids) and key is not null
    ) as queues;
    return query delete from {schema}.job where id = any(p_ids) returning id;
    if found then
        perform pg_notify('{channel}_finished', '');
    end if;
    return query delete from {schema}.finished_job where id = any(p_ids) returning id;
    perform {schema}.forget(p_ids);
    delete from {schema}.unique_window where job_id = any(p_ids);
end $$;

create function {schema}.set_paused(p_queue text, p_paused boolean) returns void
language sql as $$
    insert into {schema}.queue (name, paused) values (p_queue, p_paused)
    on conflict (name) do update set paused = p_paused;
    select pg_notify('{channel}', case when p_paused then 'pause ' else 'queue ' end || p_queue);
$$;

-- Steps through the index from one kind to the next.
create function {schema}.finished_kinds(p_state {schema}.state, p_queue text) returns setof text
language sql stable as $$
    with recursive found (name) as (
        select '' collate "C"
        union all
        select (select kind from {schema}.finished_job
                where state = p_state and queue = p_queue and kind > name order by kind limit 1)
        from found where name is not null
    )
    select name collate "default" from found where name <> ''
$$;

-- Deletes up to `p_most` jobs of these queues that have been in `p_state` for `p_age` seconds.
-- The dependencies of an unfinished job are spared.
create function {schema}.prune(
    p_queues text[], p_state {schema}.state, p_age float8, p_most integer
) returns integer
language plpgsql {fixed_plans} as $$
declare
    v_ids bigint[];
begin
    with deleted as (
        delete from {schema}.finished_job
        where ctid = any(array(
            select old.ctid from unnest(p_queues) as name,
            {schema}.finished_kinds(p_state, name) as kind_name,
            lateral (
                select ctid from {schema}.finished_job
                where state = p_state and queue = name and kind = kind_name
                  and finished_at < statement_timestamp() - {schema}.seconds(p_age)
                  and not exists (
                      select from {schema}.dependency
                      where parent_id = finished_job.id
                        and exists (select from {schema}.job where id = job_id offset 0)
                      offset 0
                  )
                order by finished_at
                for update skip locked
            ) as old
            limit p_most
        ))
        returning id
    )
    select array_agg(id) into v_ids from deleted;
    if v_ids is not null then
        perform {schema}.forget(v_ids);
    end if;
    return coalesce(cardinality(v_ids), 0);
end $$;

create function {schema}.prune_windows(p_most integer) returns integer
language sql {fixed_plans} as $$
    with deleted as (
        delete from {schema}.unique_window
        where ctid = any(array(
            select ctid from {schema}.unique_window where expires_at < statement_timestamp()
            order by expires_at limit p_most
            for update skip locked
        ))
        returning 1
    )
    select count(*) from deleted
$$;

-- Those that are finished or gone. Also asks to be told, for a while, of jobs that finish.
create function {schema}.ended_among(p_ids bigint[], p_seconds integer) returns setof bigint
language sql {fixed_plans} as $$
    select setval('{schema}.awaited_until', date_part('epoch', now())::bigint + p_seconds + 10)
    from {schema}.awaited_until
    where last_value < date_part('epoch', now()) + p_seconds + 5;

    select awaited from unnest(p_ids) as awaited
    where not exists (select from {schema}.job where id = awaited offset 0);
$$;
