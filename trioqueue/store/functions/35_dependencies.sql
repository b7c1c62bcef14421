-- Parents are never locked. Saving a result resolves its dependants, and a sweep finds the rest:
-- those that committed late, whose parent is unknown, or that were locked at the time.

-- Lets go those of these pending jobs, which the caller has locked, that wait for nothing more.
create function {schema}.release_dependants(p_ids bigint[]) returns void
language plpgsql {fixed_plans} as $$
declare
    v_queues text[];
begin
    with released as (
        update {schema}.job
        set state = {schema}.waiting_state(run_at), run_at = greatest(run_at, statement_timestamp())
        where id = any(p_ids) and state = 'pending' and not exists (
            select from {schema}.dependency where job_id = job.id and state = 'waiting' offset 0
        )
        returning queue
    )
    select array_agg(distinct queue) into v_queues from released;
    perform {schema}.announce(queue) from unnest(v_queues) as queue;
end $$;

create function {schema}.stop_waiting(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    update {schema}.dependency set state = 'dropped' where job_id = any(p_ids) and state = 'waiting'
$$;

-- Acts on those of these jobs that have ended. Returns the dependants that it cancelled.
create function {schema}.resolve(p_parents bigint[]) returns setof bigint
language plpgsql {fixed_plans} as $$
declare
    v_most constant integer := 5000;
    v_stop_at constant timestamptz := clock_timestamp() + interval '0.25 seconds';
    v_found integer;
    v_met tid[];
    v_dependants bigint[];
    v_doomed tid[];
    v_reasons jsonb;
    v_cancelled bigint[];
begin
    if not exists (select from {schema}.dependency where state = 'waiting' and parent_id = any(p_parents))
    then
        return;
    end if;
    -- One at a time, or two parents that end together would each leave it to the other.
    perform pg_advisory_xact_lock({schema}.lock_key('resolve'));

    while p_parents <> '{}' and clock_timestamp() < v_stop_at loop
        select count(*), array_agg(edge) filter (where outcome = 'completed'),
               array_agg(distinct job_id), array_agg(address) filter (where outcome <> 'completed'),
               jsonb_object_agg({schema}.token(0, job_id), jsonb_build_object(
                   'cause', 'cancelled', 'state', 'cancelled',
                   'error', format('its dependency, job %s, is %s', abs(parent_id), outcome)
               )) filter (where outcome <> 'completed')
        into v_found, v_met, v_dependants, v_doomed, v_reasons
        from (
            select edge.ctid as edge, job_id, parent_id, dependant.ctid as address, coalesce(
                (select state::text from {schema}.finished_job where id = parent_id), 'unknown'
            ) as outcome
            from {schema}.dependency as edge,
            lateral (
                select ctid from {schema}.job
                where id = job_id
                  and not exists (select from {schema}.job where id = parent_id offset 0)
                for update skip locked
            ) as dependant
            where state = 'waiting' and parent_id = any(p_parents)
            limit v_most
        ) as ripe;
        exit when v_found = 0;

        update {schema}.dependency set state = 'met' where ctid = any(v_met);
        v_cancelled := '{}';
        if v_doomed is not null then
            v_cancelled := array(select id from {schema}.apply_outcomes(v_doomed, v_reasons, null));
            perform {schema}.stop_waiting(v_cancelled);
            return query select unnest(v_cancelled);
        end if;
        perform {schema}.release_dependants(v_dependants);
        p_parents := case when v_found = v_most then p_parents end || v_cancelled;
    end loop;
end $$;

-- Looks at the next waiting dependencies after `p_after`. `next` is null at the end.
create function {schema}.sweep_dependencies(
    p_after bigint, out next bigint, out found_some boolean, out cancelled bigint[]
)
language plpgsql {fixed_plans} as $$
declare
    v_most constant integer := 10000;
    v_ended bigint[];
begin
    select case when sum(edges) = v_most then max(parent_id) end,
           array_agg(parent_id) filter (
               where not exists (select from {schema}.job where id = parent_id)
           )
    into next, v_ended
    from (
        select parent_id, count(*) as edges from (
            select parent_id from {schema}.dependency
            where state = 'waiting' and parent_id > coalesce(p_after, -9223372036854775808)
            order by parent_id limit v_most
        ) as edges
        group by parent_id
    ) as parents;
    found_some := v_ended is not null;
    cancelled := array(select {schema}.resolve(v_ended));
end $$;
