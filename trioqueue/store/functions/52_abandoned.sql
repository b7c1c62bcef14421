-- A handler that will not stop keeps its job until its process has gone. So a shutdown does not
-- save that job's outcome, but leaves it in `worker.abandoned`, for whoever ends the lease.

create function {schema}.save_abandoned(p_worker bigint) returns void
language plpgsql {fixed_plans} as $$
declare
    v_outcomes constant jsonb := (select abandoned from {schema}.worker where id = p_worker);
    v_ids bigint[];
    v_rows tid[];
begin
    if v_outcomes is null then
        return;
    end if;
    v_ids := {schema}.running_ids(p_worker);
    v_rows := array(
        select ctid from {schema}.job
        where id = any(v_ids) and worker_id = p_worker and v_outcomes ? {schema}.token(claim, id)
        for update skip locked
    );
    -- A live worker runs the hooks of those that end here.
    insert into {schema}.unreported
    select id from {schema}.apply_outcomes(v_rows, v_outcomes, null)
    where state in ('cancelled', 'discarded')
    on conflict do nothing;
end $$;

-- From a supervisor, which has seen a worker's process and all its descendants end. If that was
-- past the shutdown's deadline, all its jobs are interrupted. Returns how many others are left,
-- which the next rescue counts as crashed.
create function {schema}.report_gone(p_worker bigint, p_interrupted boolean) returns integer
language plpgsql {fixed_plans} as $$
declare
    v_ids constant bigint[] := {schema}.running_ids(p_worker);
    v_abandoned jsonb;
    v_others jsonb;
begin
    select coalesce(abandoned, '{}') into v_abandoned from {schema}.worker where id = p_worker
    for update;
    select jsonb_object_agg(
        {schema}.token(claim, id), '{"cause": "interrupted", "state": "available"}'::jsonb
    ) into v_others
    from {schema}.job
    where id = any(v_ids) and worker_id = p_worker and not v_abandoned ? {schema}.token(claim, id);

    update {schema}.worker
    set lost = true,
        abandoned = case when p_interrupted then v_abandoned || coalesce(v_others, '{}')
                         else abandoned end
    where id = p_worker;
    if p_interrupted or v_others is null then
        perform {schema}.retire(p_worker, 'released');
        return 0;
    end if;
    return (select count(*) from jsonb_object_keys(v_others));
end $$;
