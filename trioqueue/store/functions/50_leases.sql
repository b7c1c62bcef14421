-- The running jobs, found queue by queue so that waiting ones are never read.
create function {schema}.running_ids(p_worker bigint) returns bigint[]
language sql stable {fixed_plans} as $$
    select array(
        select job.id
        from {schema}.worker, jsonb_object_keys(worker.handles) as handled (queue),
        lateral (
            select id from {schema}.job
            where queue = handled.queue collate "C" and state = 'running' and worker_id = p_worker
            offset 0
        ) as job
        where worker.id = p_worker
    )
$$;

-- Hands back a worker's jobs, or those of one claim. Locked rows are left for another time.
create function {schema}.take_from(p_worker bigint, p_claim bigint, p_cause text)
returns table (id bigint, state {schema}.state)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_ids bigint[] := {schema}.running_ids(p_worker);
    v_rows tid[];
begin
    if v_ids = '{}' then
        return;
    end if;
    v_rows := array(
        select ctid from {schema}.job
        where id = any(v_ids) and worker_id = p_worker and claim = coalesce(p_claim, claim)
          and ((select abandoned from {schema}.worker where id = p_worker)
               ? {schema}.token(claim, id)) is not true
        for update skip locked
    );
    if p_cause = 'crashed' then
        return query select * from {schema}.rescue_jobs(p_worker, v_rows);
        return;
    end if;
    return query
    select id, state
    from {schema}.apply_outcomes(
        v_rows, null, jsonb_build_object('cause', p_cause, 'state', 'available')
    );
end $$;

-- Hands back the jobs that a worker owns here, but does not hold: a failover can undo a result
-- that was saved. Claims after `p_through` may still be on their way to it.
create function {schema}.release_unheld(
    p_worker bigint, p_through bigint, p_held_ids bigint[], p_held_claims bigint[]
) returns bigint
language plpgsql {fixed_plans} as $$
declare
    v_ids bigint[] := {schema}.running_ids(p_worker);
    v_rows tid[];
begin
    v_ids := array(select id from (
        select id, claim from {schema}.job where id = any(v_ids)
        except select * from unnest(p_held_ids, p_held_claims)
    ) as unheld);
    v_rows := array(
        select ctid from {schema}.job
        where id = any(v_ids) and worker_id = p_worker and claim <= p_through
        for update skip locked
    );
    return (
        select count(*)
        from {schema}.apply_outcomes(v_rows, null, '{"cause": "released", "state": "available"}')
    );
end $$;

-- Undoes a claim whose reply never came, and refuses it if it has yet to arrive.
-- False means that it is still in progress: try again.
create function {schema}.void_claim(p_worker bigint, p_claim bigint) returns boolean
language plpgsql {fixed_plans} as $$
begin
    if not pg_try_advisory_xact_lock({schema}.lock_key('claim ' || p_worker || ' ' || p_claim)) then
        return false;
    end if;
    update {schema}.worker set void_through = greatest(void_through, p_claim) where id = p_worker;
    perform {schema}.take_from(p_worker, p_claim, 'released');
    return not exists (
        select from {schema}.job
        where id = any({schema}.running_ids(p_worker)) and claim = p_claim
    );
end $$;

-- A claim whose reply is not read, or a `job.complete` that is never committed, would keep its
-- locks for ever.
create function {schema}.end_transactions(p_worker bigint) returns void
language plpgsql as $$
begin
    perform pg_terminate_backend(pid) from pg_locks
    where locktype = 'advisory' and mode = 'ShareLock' and objsubid = 1
      and database = (select oid from pg_database where datname = current_database())
      and (classid::bigint << 32 | objid::bigint) = {schema}.lock_key('worker ' || p_worker);
exception when insufficient_privilege then
    null;  -- another role's: it ends with its connection
end $$;

-- Ends a lease and hands its jobs back. The row stays, marked, while a claim is in progress or a
-- job is locked, and a later rescue finishes the work.
create function {schema}.retire(p_worker bigint, p_cause text)
returns table (id bigint, state {schema}.state)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_quiet boolean := pg_try_advisory_xact_lock({schema}.lock_key('worker ' || p_worker));
    v_queues text[];
begin
    update {schema}.worker set lost = true where id = p_worker and not lost;
    if not v_quiet then
        perform {schema}.end_transactions(p_worker);
    end if;
    perform {schema}.save_abandoned(p_worker);
    return query select * from {schema}.take_from(p_worker, null, p_cause);
    if v_quiet and {schema}.running_ids(p_worker) = '{}' then
        delete from {schema}.worker where id = p_worker
        returning array(select jsonb_object_keys(handles)) into v_queues;
        -- Others may have been held back by a limit that this worker was using up.
        perform {schema}.announce(name) from {schema}.queue where name = any(v_queues);
    end if;
    perform {schema}.note_fleet_change();
end $$;

-- After an outage every lease looks expired, so a rescuer must first have been in touch with the
-- database for as long as the other's lease: the other has then had its chance to renew.
create view {schema}.rescuable as
    select rescuer.id as rescuer_id, other.id
    from {schema}.worker as rescuer, {schema}.worker as other
    where other.id <> rescuer.id and (
        other.lost
        or greatest(other.renewed_at, rescuer.steady_since) + other.lease < rescuer.renewed_at
    );

create function {schema}.rescue(p_rescuer bigint)
returns table (
    id bigint, kind text, queue text, state text, had_started boolean, suspicion text, error text
)
language plpgsql as $$
#variable_conflict use_column
declare
    v_worker bigint;
    v_ids bigint[];
begin
    for v_worker in
        select id from {schema}.worker
        where id in (select id from {schema}.rescuable where rescuer_id = p_rescuer)
        for update skip locked
    loop
        -- It may have renewed between the snapshot and the lock.
        if exists (select from {schema}.rescuable where rescuer_id = p_rescuer and id = v_worker)
        then
            v_ids := array(select id from {schema}.retire(v_worker, 'crashed'));
            return query
            select id, kind collate "default", queue collate "default", state::text, had_started,
                   case when {schema}.must_run_alone(its) then suspicion end,
                   errors -> -1 ->> 'error'
            from {schema}.any_job join {schema}.suspect as its on job_id = id
            where id = any(v_ids);
        end if;
    end loop;
end $$;

create function {schema}.cancel_requests(p_worker bigint) returns text[]
language sql stable {fixed_plans} as $$
    select array(
        select {schema}.token(claim, id) from {schema}.job
        where worker_id = p_worker and cancel_requested
    )
$$;

-- No row means that the lease is lost. `cancels` are tokens. One worker sweeps for all. `rank` is
-- how many of its `peers` are less loaded; one that has missed two renewals is no longer a peer.
create function {schema}.renew(p_worker bigint, p_longest_gap float8, p_load integer)
returns table (
    cancels text[], can_rescue boolean, must_sweep boolean, must_report boolean,
    has_suspects boolean, leads boolean, rank bigint, peers bigint
)
language plpgsql {fixed_plans} as $$
declare
    v_leads boolean;
begin
    select count(*), count(*) filter (where is_ahead),
           not coalesce(bool_or(is_ahead and peer.leads), false)
    into peers, rank, v_leads
    from {schema}.live_worker as peer,
    lateral (select (load, id) < (p_load, p_worker)) as its (is_ahead)
    where peer_group = (select peer_group from {schema}.worker where id = p_worker)
      and id <> p_worker and renewed_at > statement_timestamp() - interval '2.5 seconds';
    update {schema}.worker
    set steady_since = case when clock_timestamp() - renewed_at > {schema}.seconds(p_longest_gap)
                            then clock_timestamp() else steady_since end,
        renewed_at = clock_timestamp(), load = p_load, leads = v_leads
    where id = p_worker and not lost;
    if found then
        return query select
            {schema}.cancel_requests(p_worker),
            exists (select from {schema}.rescuable where rescuer_id = p_worker),
            {is_any_waiting} and not exists (
                select from {schema}.live_worker
                where id < p_worker and renewed_at > clock_timestamp() - interval '3 seconds'
            ),
            exists (select from {schema}.unreported),
            {schema}.has_suspects(p_worker),
            v_leads, rank, peers;
    end if;
end $$;
