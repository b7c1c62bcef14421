-- Every change of state after a claim. Callers lock the rows first and pass their addresses.

create function {schema}.token(claim bigint, id bigint) returns text
language sql immutable parallel safe
return coalesce(claim, 0)::text || ':' || id::text;

-- Keeps the first error and the latest 24.
create function {schema}.add_error(errors jsonb, attempt integer, error text, traceback text)
returns jsonb
language sql stable
return case when jsonb_array_length(errors) >= 25 then errors - 1 else coalesce(errors, '[]') end
    || jsonb_build_object(
        'attempt', attempt, 'at', statement_timestamp(),
        'error', error, 'traceback', coalesce(traceback, '')
    );

-- Moves jobs to the finished table, in `p_state` or else their own. Results are keyed by token.
create function {schema}.finish(p_rows tid[], p_state {schema}.state, p_results jsonb)
returns void
language plpgsql {fixed_plans} as $$
begin
    with gone as (delete from {schema}.job where ctid = any(p_rows) returning *)
    insert into {schema}.finished_job
    select id, created_at, run_at, started_at, statement_timestamp(), worker_id, claim, message_id,
           coalesce(p_state, state), priority, attempt, max_attempts, interruptions, crashes,
           kind, queue, args, key, tags, metadata, errors,
           case when p_results is not null then p_results ->> {schema}.token(claim, id) end
    from gone;

    if found and (select last_value from {schema}.awaited_until) > date_part('epoch', now()) then
        perform pg_notify('{channel}_finished', '');
    end if;
end $$;

create type {schema}.setback as (
    -- failed, snoozed, cancelled, interrupted, released or crashed
    cause text,
    state {schema}.state,
    delay float8,
    error text,
    traceback text
);

-- Applies to each job its entry in `p_setbacks`, keyed by token, or else `p_default`.
create function {schema}.set_back(p_rows tid[], p_setbacks jsonb, p_default jsonb)
returns table (id bigint, claim bigint, state {schema}.state)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_final tid[];
    v_queues text[];
    v_ids bigint[];
    v_claims bigint[];
    v_states {schema}.state[];
begin
    with changed as (
        update {schema}.job as job
        set (state, run_at, attempt, crashes, interruptions, errors, worker_id) = (
            select next.state,
                   case when setback.cause in ('failed', 'snoozed') and not next.is_final
                        then statement_timestamp() + {schema}.seconds(setback.delay)
                        else job.run_at end,
                   job.attempt - (job.state = 'running'
                                  and setback.cause not in ('failed', 'cancelled'))::integer,
                   job.crashes + (setback.cause = 'crashed')::integer,
                   job.interruptions + (setback.cause = 'interrupted')::integer,
                   case when reason.error is null then job.errors
                        else {schema}.add_error(
                            job.errors, job.attempt, reason.error, setback.traceback
                        ) end,
                   case when next.is_final then job.worker_id end
            from jsonb_populate_record(
                null::{schema}.setback,
                coalesce(p_setbacks -> {schema}.token(job.claim, job.id), p_default)
            ) as setback,
            lateral (select setback.cause = 'crashed' and job.crashes >= 4) as fatal (crash),
            lateral (
                select case when fatal.crash
                            then 'its process died five times while it was running'
                            else setback.error end
            ) as reason (error),
            lateral (
                select case when job.cancel_requested then 'cancelled'
                            when fatal.crash then 'discarded'
                            else setback.state end,
                       job.cancel_requested or fatal.crash
                           or setback.state in ('cancelled', 'discarded')
            ) as next (state, is_final)
        )
        where ctid = any(p_rows)
        returning ctid, id, claim, state, queue, key
    )
    select array_agg(ctid) filter (where state in ('cancelled', 'discarded')),
           array_agg(distinct queue)
               filter (where state not in ('cancelled', 'discarded') or key is not null),
           array_agg(id), array_agg(claim), array_agg(state)
    into v_final, v_queues, v_ids, v_claims, v_states
    from changed;

    if v_final is not null then
        perform {schema}.finish(v_final, null, null);
    end if;
    perform {schema}.announce(queue) from unnest(v_queues) as queue;
    return query select * from unnest(v_ids, v_claims, v_states);
end $$;

-- Saves a worker's outcomes: a job with no setback has completed. Answers for each job that did
-- not simply complete: with its state; 'running' if it is locked, so that this must be tried
-- again; or null if the attempt no longer owns it. Dependants that it cancelled have no claim.
create function {schema}.save_outcomes(
    p_worker bigint, p_ids bigint[], p_claims bigint[], p_results jsonb, p_setbacks jsonb
) returns table (id bigint, claim bigint, state text)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_completed tid[];
    v_set_back tid[];
    v_locked bigint[];
begin
    select array_agg(job.ctid) filter (where not job.is_setback),
           array_agg(job.ctid) filter (where job.is_setback),
           array_agg(outcome.position)
    into v_completed, v_set_back, v_locked
    from unnest(p_ids, p_claims) with ordinality as outcome (id, claim, position),
    lateral (
        select ctid, p_setbacks is not null and p_setbacks ? {schema}.token(claim, id)
        from {schema}.job
        where id = outcome.id and claim = outcome.claim and worker_id = p_worker
        for update skip locked
    ) as job (ctid, is_setback);

    if v_completed is not null then
        perform {schema}.finish(v_completed, 'completed', p_results);
    end if;
    if v_set_back is not null then
        return query
        select id, claim, state::text from {schema}.set_back(v_set_back, p_setbacks, null);
    end if;
    if exists (select from {schema}.dependency where state = 'waiting') then
        return query select id, null::bigint, 'cancelled' from {schema}.resolve(p_ids) as id;
    end if;
    if cardinality(v_locked) = cardinality(p_ids) then
        return;
    end if;

    -- The rest are locked, lost, or already finished: by `complete_job`, or by a call whose
    -- reply went missing.
    return query
    with rest as (
        select p_ids[position] as id, p_claims[position] as claim
        from (
            select generate_subscripts(p_ids, 1) except select unnest(v_locked)::integer
        ) as unsaved (position)
    ), late_results as (
        update {schema}.finished_job
        set result = p_results ->> {schema}.token(claim, id)
        where id = any(array(select id from rest)) and worker_id = p_worker
          and state = 'completed' and result is null and p_results ? {schema}.token(claim, id)
    )
    select rest.id, rest.claim, (
        select state::text from {schema}.job
        where id = rest.id and claim = rest.claim and worker_id = p_worker
        union all
        select state::text from {schema}.finished_job
        where id = rest.id and claim = rest.claim and worker_id = p_worker
    )
    from rest;
end $$;

-- `job.complete`, in the handler's own transaction.
create function {schema}.complete_job(p_worker bigint, p_id bigint, p_claim bigint, p_result text)
returns boolean
language plpgsql {fixed_plans} as $$
declare
    v_row tid;
begin
    -- So that a rescue can find this transaction and end it, if its process freezes or vanishes.
    perform pg_advisory_xact_lock_shared({schema}.lock_key('worker ' || p_worker));
    select ctid into v_row from {schema}.job
    where id = p_id and claim = p_claim and worker_id = p_worker
    for update;
    if found then
        perform {schema}.finish(
            array[v_row], 'completed', jsonb_build_object({schema}.token(p_claim, p_id), p_result)
        );
    end if;
    return v_row is not null;
end $$;
