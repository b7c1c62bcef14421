-- Operators' actions. Cancel, retry and delete take only those of `p_ids` whose state, as the API
-- shows it, is in `p_states`. They wait up to 10 s for a job that another transaction has locked.

-- Tells the workers that are running these jobs to cancel their handlers.
create function {schema}.stop_handlers(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    select {schema}.tell_workers('cancel ' || worker_id || ' ' || {schema}.token(claim, id))
    from {schema}.job where id = any(p_ids) and worker_id is not null
$$;

create function {schema}.lock_unfinished(p_ids bigint[], p_states {schema}.state[])
returns bigint[]
language sql {fixed_plans} as $$
    select array(
        select id from {schema}.job
        where id = any(p_ids) and {schema}.shown_state(state, run_at) = any(p_states)
        order by id for update
    )
$$;

create function {schema}.lock_finished(p_ids bigint[], p_states {schema}.state[]) returns bigint[]
language sql {fixed_plans} as $$
    select array(
        select id from {schema}.finished_job where id = any(p_ids) and (state = any(p_states)) is true
        order by id for update
    )
$$;

-- A waiting job ends at once. A running one ends when its worker has stopped the handler.
-- `ended` is the jobs whose hooks the caller must run, cancelled dependants included. It is empty in
-- a user's transaction, which may stay open for long or roll back: once that commits, the sweep
-- cancels the dependants, and a worker runs the hooks.
create function {schema}.cancel_jobs(
    p_ids bigint[], p_states {schema}.state[], p_in_transaction boolean,
    out changed bigint[], out ended bigint[]
)
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
declare
    v_waiting tid[];
begin
    p_ids := {schema}.lock_unfinished(p_ids, p_states);
    with marked as (
        update {schema}.job set cancel_requested = true
        where id = any(p_ids) and not cancel_requested
        returning ctid, id, state
    )
    select coalesce(array_agg(id), '{}'), array_agg(ctid) filter (where state <> 'running')
    into changed, v_waiting from marked;
    ended := array(select id from {schema}.apply_outcomes(v_waiting, null, '{"cause": "cancelled"}'));
    perform {schema}.stop_handlers(p_ids);
    perform {schema}.stop_waiting(p_ids);
    if not p_in_transaction then
        ended := ended || array(select {schema}.resolve(p_ids));
    elsif ended <> '{}' then
        insert into {schema}.unreported select unnest(ended) on conflict do nothing;
        perform {schema}.tell_workers('unreported');
        ended := '{}';
    end if;
end $$;

-- Makes jobs pending again if a parent has been retried, or never completed. The caller has locked
-- them. A parent that completed and was then deleted is ignored: `job.dependencies()` reports it.
create function {schema}.wait_again(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    with edges as (
        update {schema}.dependency set state = 'waiting'
        where job_id = any(p_ids) and (state = 'dropped' or state = 'met' and (
            select state <> 'completed' from {schema}.any_job where id = parent_id
        ))
        returning job_id
    )
    -- Workers of 0.1.0 take it that a pending job has no claim.
    update {schema}.job set state = 'pending', claim = null
    where id = any(array(select job_id from edges))
$$;

-- Runs a waiting job now. A finished one gets at least one more attempt, or with `p_afresh` all of
-- them, unless another job holds its unique key. It keeps its steps unless it had completed.
-- Returns the jobs that it changed.
create function {schema}.retry_jobs(p_ids bigint[], p_states {schema}.state[], p_afresh boolean)
returns bigint[]
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
declare
    v_waiting bigint[] := {schema}.lock_unfinished(p_ids, p_states);
    v_finished bigint[] := {schema}.lock_finished(p_ids, p_states);
begin
    with hastened as (
        update {schema}.job
        set state = case when state in ('scheduled', 'retryable') then 'available' else state end,
            run_at = statement_timestamp()
        where id = any(v_waiting) and run_at > statement_timestamp() and state <> 'running'
        returning id
    )
    select array_agg(id) into v_waiting from hastened;

    with revived as (
        insert into {schema}.job ({lifelong}, errors, run_at, state, attempt)
        select {lifelong}, errors, statement_timestamp(), 'available',
               case when p_afresh then 0 else attempt end
        from {schema}.finished_job where id = any(v_finished)
        order by unique_key, id
        on conflict (unique_key) where unique_key is not null do nothing
        returning id
    ), moved as (
        delete from {schema}.finished_job where id = any(array(select id from revived))
        returning id, state
    ), steps as (
        delete from {schema}.step
        where job_id = any(array(select id from moved where state = 'completed'))
    )
    select array_agg(id) into v_finished from moved;
    update {schema}.job set max_attempts = attempt + 1
    where id = any(v_finished) and max_attempts <= attempt;

    perform {schema}.wait_again(v_finished || {schema}.lock_unfinished(
        array(select job_id from {schema}.dependency where parent_id = any(v_finished)),
        '{pending,scheduled,available,retryable}'
    ));
    perform {schema}.note_keys(array(
        select ctid from {schema}.job where id = any(v_waiting || v_finished)
    ));
    perform {schema}.announce(queue)
    from (select distinct queue from {schema}.job where id = any(v_waiting || v_finished)) as queues;
    return coalesce(v_waiting || v_finished, '{}');
end $$;

-- Deletes what other tables hold for jobs that have been deleted or pruned.
create function {schema}.forget(p_ids bigint[]) returns void
language sql {fixed_plans} as $$
    delete from {schema}.large_args where job_id = any(p_ids);
    delete from {schema}.step where job_id = any(p_ids);
    delete from {schema}.dependency where job_id = any(p_ids);
    delete from {schema}.unreported where job_id = any(p_ids);
$$;

create function {schema}.delete_jobs(p_ids bigint[], p_states {schema}.state[]) returns bigint[]
language plpgsql {fixed_plans} set lock_timeout = '10s' as $$
declare
    v_unfinished constant bigint[] := {schema}.lock_unfinished(p_ids, p_states);
    v_ids constant bigint[] := v_unfinished || {schema}.lock_finished(p_ids, p_states);
begin
    perform {schema}.stop_handlers(v_unfinished);
    perform {schema}.announce(queue) from (
        select distinct queue from {schema}.job where id = any(v_unfinished) and key is not null
    ) as queues;
    perform {schema}.note_keys(array(select ctid from {schema}.job where id = any(v_unfinished)));
    delete from {schema}.job where id = any(v_unfinished);
    if found then
        perform pg_notify('{channel}_finished', '');
    end if;
    delete from {schema}.finished_job where id = any(v_ids);
    perform {schema}.forget(v_ids);
    delete from {schema}.unique_window where job_id = any(v_ids);
    return v_ids;
end $$;

create function {schema}.set_paused(p_queue text, p_paused boolean) returns void
language sql as $$
    insert into {schema}.queue (name, paused) values (p_queue, p_paused)
    on conflict (name) do update set paused = p_paused;
    select {schema}.tell_workers(case when p_paused then 'pause ' else 'queue ' end || p_queue);
$$;

create function {schema}.remove_schedule(p_name text) returns boolean
language sql as $$
    with gone as (delete from {schema}.schedule where name = p_name returning name)
    select exists (select from gone)
$$;

-- Claims would wait for its keys and past starts if an open transaction had deleted them. So it leaves
-- its own, and clears those of the subscriptions that were removed before.
create function {schema}.remove_subscription(p_queue text) returns boolean
language sql as $$
    with gone as (delete from {schema}.subscription where queue = p_queue returning queue),
         limits as (delete from {schema}.queue where name in (select queue from gone)),
         keys as (
             delete from {schema}.key_state where ctid = any(array(
                 select ctid from {schema}.key_state
                 where not exists (select from {schema}.queue where name = key_state.queue)
                 for update skip locked
             ))
         ),
         starts as (
             delete from {schema}.rate_use where ctid = any(array(
                 select ctid from {schema}.rate_use
                 where not exists (select from {schema}.queue where name = rate_use.queue)
                 for update skip locked
             ))
         )
    select exists (select from gone)
$$;

-- For `app.jobs.wait`: those of `p_ids` that are finished or gone. It also has workers notify
-- whenever jobs finish, for at least the next `p_seconds`.
create function {schema}.ended_among(p_ids bigint[], p_seconds integer) returns setof bigint
language plpgsql {fixed_plans} as $$
begin
    perform setval('{schema}.awaited_until', date_part('epoch', now())::bigint + p_seconds + 10)
    from {schema}.awaited_until
    where last_value < date_part('epoch', now()) + p_seconds + 5;

    return query
    select awaited from unnest(p_ids) as awaited
    where not exists (select from {schema}.job where id = awaited offset 0);
end $$;

-- Each job as JSON. A function keeps its plan, which takes far longer to make than to run.
create function {schema}.get_jobs(p_ids bigint[]) returns setof text
language plpgsql stable {fixed_plans} as $$
begin
    return query
    select to_json(job)::text from (select {record} from {schema}.any_job where id = any(p_ids)) as job;
end $$;
