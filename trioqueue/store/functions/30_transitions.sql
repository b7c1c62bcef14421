-- Every change of state after a claim. Callers lock the rows first and pass their addresses.

-- Keeps the first error and the latest 24. With no error, it changes nothing.
create function {schema}.add_error(errors jsonb, attempt integer, error text, traceback text)
returns jsonb
language sql stable
return case when error is null then errors else
    case when jsonb_array_length(errors) >= 25 then errors - 1 else coalesce(errors, '[]') end
    || jsonb_build_object(
        'attempt', attempt, 'at', statement_timestamp(),
        'error', error, 'traceback', coalesce(traceback, '')
    )
end;

-- What a worker gives for a completed job is its result's JSON as a string, or {"error": why it
-- has none}.
create function {schema}.result_of(given jsonb) returns text
language sql immutable parallel safe
return case when jsonb_typeof(given) = 'string' then given #>> '{}' end;

-- Moves jobs to the finished table, in `p_state` or else their own. Results are keyed by token.
create function {schema}.finish(p_rows tid[], p_state {schema}.state, p_results jsonb)
returns void
language plpgsql {fixed_plans} as $$
begin
    with gone as (delete from {schema}.job where ctid = any(p_rows) returning *)
    {insert_finished};
    if found and {schema}.is_awaited() then
        perform pg_notify('{channel}_finished', '');
    end if;
end $$;

-- The same for a batch that has simply completed, without first locking each row. False, with
-- nothing changed, if any is locked or no longer the attempt's. With `p_may_forget`, a queue that
-- keeps no completed jobs gets no history but what something else refers to or waits for.
create function {schema}.finish_all(
    p_worker bigint, p_ids bigint[], p_claims bigint[], p_results jsonb, p_may_forget boolean
) returns boolean
language plpgsql {fixed_plans} set enable_hashjoin = off set enable_mergejoin = off
set lock_timeout = '5ms' as $$
declare
    p_state constant {schema}.state := 'completed';
    v_is_awaited constant boolean := {schema}.is_awaited();
    v_unkept text[] := '{}';
    v_count integer;
begin
    if p_may_forget and not v_is_awaited then
        v_unkept := array(
            select queue from {schema}.retention
            where state = 'completed' and seconds = 0
              and not exists (select from {schema}.step where job_id = any(p_ids))
              and not exists (select from {schema}.dependency where job_id = any(p_ids))
              and not exists (select from {schema}.dependency where parent_id = any(p_ids))
        );
    end if;
    with gone as (
        delete from {schema}.job using unnest(p_ids, p_claims) as given (id, claim)
        where job.id = given.id and job.claim = given.claim and worker_id = p_worker
        returning job.*
    ), kept as (
        {insert_finished}
        where queue <> all(v_unkept) or args is null
    )
    select count(*) into v_count from gone;
    if v_count < cardinality(p_ids) then
        raise lock_not_available;
    elsif v_is_awaited then
        perform pg_notify('{channel}_finished', '');
    end if;
    return true;
exception when lock_not_available then
    return false;
end $$;

-- Any outcome but completion.
create type {schema}.outcome as (
    -- failed, snoozed, cancelled, interrupted, released or unfit
    cause text,
    state {schema}.state,
    delay float8,
    error text,
    traceback text
);

-- Applies to each job its entry in `p_outcomes`, keyed by token, or else `p_default`.
create function {schema}.apply_outcomes(p_rows tid[], p_outcomes jsonb, p_default jsonb)
returns table (id bigint, claim bigint, state {schema}.state)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_final tid[];
    v_keyed tid[];
    v_queues text[];
    v_ids bigint[];
    v_claims bigint[];
    v_states {schema}.state[];
begin
    with changed as (
        update {schema}.job as job
        set (state, run_at, attempt, suspect, interruptions, errors, worker_id, unfit_for) = (
            select next.state,
                   case when outcome.cause in ('failed', 'snoozed') and not next.is_final
                        then statement_timestamp() + {schema}.seconds(outcome.delay)
                        else job.run_at end,
                   job.attempt - (job.state = 'running'
                                  and outcome.cause not in ('failed', 'cancelled'))::integer,
                   case when outcome.cause not in ('failed', 'snoozed') then job.suspect end,
                   job.interruptions + (outcome.cause = 'interrupted')::integer,
                   {schema}.add_error(job.errors, job.attempt, outcome.error, outcome.traceback),
                   case when next.is_final then job.worker_id end,
                   case when outcome.cause <> 'unfit' then job.unfit_for
                        else job.worker_id
                            || array(select id from {schema}.worker where id = any(job.unfit_for))
                        end
            from jsonb_populate_record(
                null::{schema}.outcome,
                coalesce(p_outcomes -> {schema}.token(job.claim, job.id), p_default)
            ) as outcome,
            lateral (
                select case when job.cancel_requested then 'cancelled' else outcome.state end,
                       job.cancel_requested or outcome.state in ('cancelled', 'discarded')
            ) as next (state, is_final)
        )
        where ctid = any(p_rows)
        returning ctid, id, claim, state, queue, key
    )
    select array_agg(ctid) filter (where state in ('cancelled', 'discarded')),
           array_agg(distinct queue)
               filter (where state not in ('cancelled', 'discarded') or key is not null),
           array_agg(ctid) filter (where key is not null),
           array_agg(id), array_agg(claim), array_agg(state)
    into v_final, v_queues, v_keyed, v_ids, v_claims, v_states
    from changed;

    if v_keyed is not null then
        perform {schema}.note_keys(v_keyed);
    end if;
    if v_final is not null then
        perform {schema}.finish(v_final, null, null);
    end if;
    perform {schema}.announce(queue) from unnest(v_queues) as queue;
    return query select * from unnest(v_ids, v_claims, v_states);
end $$;

-- Saves a worker's outcomes: a job with no entry in `p_outcomes` has completed. Answers for each
-- job that did not simply complete: with its state; 'running' if it is locked, so that this must be
-- tried again; null if the attempt no longer owns it; or 'gone' if there is no such job. Dependants
-- that it cancelled have no claim.
create function {schema}.save_outcomes(
    p_worker bigint, p_ids bigint[], p_claims bigint[], p_results jsonb, p_outcomes jsonb,
    p_may_forget boolean
) returns table (id bigint, claim bigint, state text)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_completed tid[];
    v_incomplete tid[];
    v_locked bigint[];
begin
    if p_outcomes is null and {schema}.finish_all(p_worker, p_ids, p_claims, p_results, p_may_forget)
    then
        return query select id, null::bigint, 'cancelled' from {schema}.resolve(p_ids) as id
        where {is_any_waiting};
        return;
    end if;

    select array_agg(job.ctid) filter (where not job.is_incomplete),
           array_agg(job.ctid) filter (where job.is_incomplete),
           array_agg(given.position)
    into v_completed, v_incomplete, v_locked
    from unnest(p_ids, p_claims) with ordinality as given (id, claim, position),
    lateral (
        select ctid, p_outcomes is not null and p_outcomes ? {schema}.token(claim, id)
        from {schema}.job
        where id = given.id and claim = given.claim and worker_id = p_worker
        for update skip locked
    ) as job (ctid, is_incomplete);

    if v_completed is not null then
        perform {schema}.finish(v_completed, 'completed', p_results);
    end if;
    if v_incomplete is not null then
        return query
        select id, claim, state::text from {schema}.apply_outcomes(v_incomplete, p_outcomes, null);
    end if;
    return query select id, null::bigint, 'cancelled' from {schema}.resolve(p_ids) as id
    where {is_any_waiting};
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
        set (result, result_error, errors) = (
            select {schema}.result_of(given), given ->> 'error',
                   {schema}.add_error(errors, attempt, given ->> 'error', null)
            from (select p_results -> {schema}.token(claim, id)) as its (given)
        )
        where ctid = any(array(
            select ctid from {schema}.finished_job
            where id = any(array(select id from rest)) and worker_id = p_worker
              and (state = 'completed') is true and num_nonnulls(result, result_error) = 0
              and p_results is not null
              and p_results ? {schema}.token(claim, id)
            for update skip locked
        ))
    )
    select rest.id, rest.claim, (
        select case when count(*) = 0 then 'gone' else
            min(state::text) filter (where claim = rest.claim and worker_id = p_worker)
        end
        from (
            select state, claim, worker_id from {schema}.job where id = rest.id
            union all
            select state, claim, worker_id from {schema}.finished_job where id = rest.id
        ) as stored
    )
    from rest;
end $$;

-- `job.complete`, in the handler's own transaction.
create function {schema}.complete_job(p_worker bigint, p_id bigint, p_claim bigint, p_result jsonb)
returns boolean
language plpgsql {fixed_plans} as $$
declare
    p_state constant {schema}.state := 'completed';
    p_results constant jsonb := jsonb_build_object({schema}.token(p_claim, p_id), p_result);
    -- So that a rescue can find this transaction and end it, if its process freezes or vanishes.
    v_locked constant text := pg_advisory_xact_lock_shared({schema}.lock_key('worker ' || p_worker));
begin
    with gone as (
        delete from {schema}.job where id = p_id and claim = p_claim and worker_id = p_worker
        returning *
    )
    {insert_finished};
    if not found then
        return false;
    elsif {schema}.is_awaited() then
        perform pg_notify('{channel}_finished', '');
    end if;
    return true;
end $$;

-- Stores a step, if this attempt still owns the job. Takes no lock on the job, which its handler
-- may be completing in another transaction.
create function {schema}.save_step(
    p_worker bigint, p_id bigint, p_claim bigint, p_name text, p_result text, p_hints text,
    p_in_transaction boolean
) returns boolean
language plpgsql {fixed_plans} as $$
begin
    if p_in_transaction then
        -- As in `complete_job`.
        perform pg_advisory_xact_lock_shared({schema}.lock_key('worker ' || p_worker));
    end if;
    perform from {schema}.job where id = p_id and claim = p_claim and worker_id = p_worker
    union all
    select from {schema}.finished_job where id = p_id and claim = p_claim and worker_id = p_worker;
    if not found then
        return false;
    end if;
    -- If another attempt's transaction has stored it meanwhile, this one's must not commit too.
    insert into {schema}.step (job_id, name, result, hints) values (p_id, p_name, p_result, p_hints)
    on conflict (job_id, name) do update set result = p_result, hints = p_hints
    where not p_in_transaction;
    return found;
end $$;

-- Changes whenever the calling transaction writes a row, or alters or empties a table.
create function {schema}.write_marker() returns text
language plpgsql as $$
begin
    if pg_current_xact_id_if_assigned() is null then
        return '0 0';
    elsif not current_setting('track_counts')::boolean then
        return clock_timestamp();
    end if;
    return (
        select concat_ws(
            ' ',
            coalesce(sum(
                pg_stat_get_xact_tuples_inserted(relation) + pg_stat_get_xact_tuples_updated(relation)
                    + pg_stat_get_xact_tuples_deleted(relation)
            ) filter (where mode = 'RowExclusiveLock'), 0),
            count(*) filter (where mode = 'AccessExclusiveLock')
        )
        from pg_locks where pid = pg_backend_pid() and locktype = 'relation'
    );
end $$;
