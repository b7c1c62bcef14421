-- A row of `dependency` is an edge from a job (the dependant) to one in its `after=` (the parent).
-- Parents are never locked. Saving a parent's outcome resolves its edges, and a periodic sweep finds
-- the rest: edges that committed later, whose parent is unknown, or whose dependant was locked.

-- Makes pending jobs available or scheduled if none of their edges still waits. The caller has
-- locked them.
create function {schema}.release_dependants(p_ids bigint[]) returns void
language plpgsql {fixed_plans} as $$
declare
    v_queues text[];
    v_keyed tid[];
begin
    with released as (
        update {schema}.job
        set state = {schema}.waiting_state(run_at), run_at = greatest(run_at, statement_timestamp())
        where id = any(p_ids) and state = 'pending' and not exists (
            select from {schema}.dependency where job_id = job.id and state = 'waiting' offset 0
        )
        returning ctid, queue, key
    )
    select array_agg(distinct queue), array_agg(ctid) filter (where key is not null)
    into v_queues, v_keyed from released;
    if v_keyed is not null then
        perform {schema}.note_keys(v_keyed);
    end if;
    perform {schema}.announce(queue) from unnest(v_queues) as queue;
end $$;

-- For cancelled jobs. Their edges are kept, so that a retry can wait for the same parents.
create function {schema}.stop_waiting(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    update {schema}.dependency set state = 'dropped' where job_id = any(p_ids) and state = 'waiting'
$$;

-- For each parent that is finished or gone, releases its dependants if it completed, and otherwise
-- cancels them and theirs. Returns the cancelled ones. After 0.25 s it leaves the rest to the sweep.
create function {schema}.resolve(p_parents bigint[]) returns setof bigint
language plpgsql {fixed_plans} as $$
declare
    v_most constant integer := 5000;
    v_stop_at constant timestamptz := clock_timestamp() + interval '0.25 seconds';
    v_found integer;
    v_met tid[];
    v_dependants bigint[];
    v_to_cancel tid[];
    v_reasons jsonb;
    v_cancelled bigint[];
begin
    if not exists (select from {schema}.dependency where state = 'waiting' and parent_id = any(p_parents))
    then
        return;
    end if;
    -- Without this lock, two parents that end together would each see the other's edge still
    -- waiting, and neither would release their dependant.
    perform pg_advisory_xact_lock({schema}.lock_key('resolve'));

    while p_parents <> '{}' and clock_timestamp() < v_stop_at loop
        select count(*), array_agg(edge) filter (where outcome = 'completed'),
               array_agg(distinct job_id), array_agg(address) filter (where outcome <> 'completed'),
               jsonb_object_agg({schema}.token(claim, job_id), jsonb_build_object(
                   'cause', 'cancelled', 'state', 'cancelled',
                   'error', format('its dependency, job %s, is %s', abs(parent_id), outcome)
               )) filter (where outcome <> 'completed')
        into v_found, v_met, v_dependants, v_to_cancel, v_reasons
        from (
            select edge.ctid as edge, job_id, parent_id, dependant.ctid as address, claim, coalesce(
                (select state::text from {schema}.finished_job where id = parent_id), 'unknown'
            ) as outcome
            from {schema}.dependency as edge,
            lateral (
                select ctid, claim from {schema}.job
                where id = job_id
                  and not exists (select from {schema}.job where id = parent_id offset 0)
                for update skip locked
            ) as dependant
            where state = 'waiting' and parent_id = any(p_parents)
            limit v_most
        ) as resolvable;
        exit when v_found = 0;

        update {schema}.dependency set state = 'met' where ctid = any(v_met);
        v_cancelled := '{}';
        if v_to_cancel is not null then
            v_cancelled := array(select id from {schema}.apply_outcomes(v_to_cancel, v_reasons, null));
            perform {schema}.stop_waiting(v_cancelled);
            return query select unnest(v_cancelled);
        end if;
        perform {schema}.release_dependants(v_dependants);
        p_parents := case when v_found = v_most then p_parents end || v_cancelled;
    end loop;
end $$;

-- Resolves one batch of waiting edges, whose parents' ids are above `p_after`. `next` is the
-- `p_after` of the next batch, or null after the last.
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
