-- Applies the rules of `05_suspicion.sql` to a dead worker's jobs, and lists the suspects.

-- Hands back the locked jobs of a dead worker, as suspects.
create function {schema}.rescue_jobs(p_worker bigint, p_rows tid[])
returns table (id bigint, state {schema}.state)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_dead constant {schema}.worker := (select worker from {schema}.worker where id = p_worker);
    v_held constant integer := cardinality({schema}.running_ids(p_worker));
    -- Release 0.1.0 reports no starts, and goes by `crashes` alone. Its deaths keep its rule.
    v_is_old constant boolean := v_dead.schema_version = 1;
    v_outcomes jsonb;
    v_lasted_alone float8;
begin
    with held as (
        select job.ctid as address, job.id, job.claim, job.crashes, job.started_at,
               (select its from {schema}.suspect as its where job_id = job.id and job.suspect) as its,
               job.id in (select unnest(v_dead.started)) and job.started_at <= v_dead.started_as_of
                   as is_reported,
               -- Suspects are claimed one by one, and only for a free slot.
               job.suspect and count(*) filter (where job.suspect) over (partition by job.claim) = 1
                   as was_claimed_singly,
               greatest(date_part('epoch', v_dead.renewed_at - job.started_at), 0) as seen_for
        from {schema}.job where ctid = any(p_rows)
    ), judged as (
        select held.*,
               (v_is_old or v_held = 1 or is_reported or was_claimed_singly) is true as had_started,
               (not v_is_old and v_held = 1 and {schema}.must_run_alone(its)
                and started_at - v_dead.started_at >= {schema}.steady_after(its, v_dead.lease)
                and seen_for <= {schema}.watched_for(its)) is true as is_pinned
        from held
    ), noted as (
        insert into {schema}.suspect (job_id, deaths, crowd, pinned, lasted, had_started, since)
        select id, coalesce((its).deaths, 0) + 1,
               {schema}.next_crowd(its, v_held, (select count((its).job_id) from held), (
                   select case when was_claimed_singly and is_reported is not true then id end
                   from held where (its).job_id is not null order by claim desc limit 1
               )),
               coalesce((its).pinned, 0) + is_pinned::integer,
               -- It died before its next renewal.
               greatest((its).lasted, seen_for + least(date_part('epoch', v_dead.lease) / 5, 1)),
               had_started, clock_timestamp()
        from judged
        on conflict (job_id) do update
        set (deaths, crowd, pinned, lasted, had_started, since) = (
            excluded.deaths, excluded.crowd, excluded.pinned, excluded.lasted, excluded.had_started,
            excluded.since
        )
    ), charged as (
        update {schema}.job set (suspect, crashes, more_crashes) = (
            select true, kept, nullif(total - kept, 0)
            from (select least({crashes} + had_started::integer, 32767)) as its (total),
            lateral (select case when v_is_old then job.crashes + 1 else least(total, 2) end)
                as split (kept)
        )
        from (select address, had_started from judged) as judged where job.ctid = address
        returning job.ctid as address
    )
    select array(select address from charged), (
        select jsonb_object_agg({schema}.token(claim, id), jsonb_build_object(
            -- One that is not charged may yet have started in the last moment.
            'cause', case when had_started then 'released' else 'interrupted' end,
            'state', case when error is null then 'available' else 'discarded' end, 'error', error
        ))
        from judged, lateral (select case
            when v_is_old and crashes >= 4 then 'its process died five times while it was running'
            when is_pinned and (its).pinned > 0 then
                'it kills its process: twice, one that had been steady died with only this job running'
        end) as verdict (error)
    ), (select max((its).lasted) from held where {schema}.must_run_alone(its))
    into p_rows, v_outcomes, v_lasted_alone;

    -- This death explains why no process has become steady, so the others that must run alone wait
    -- on. Not those that need far longer, or a stream of culprits would keep them waiting for ever.
    update {schema}.suspect set since = clock_timestamp()
    where v_lasted_alone is not null and ctid = any(array(
        select ctid from {schema}.suspect as its
        where {schema}.must_run_alone(its) and lasted <= 2 * v_lasted_alone + 1
        for update skip locked
    ));

    -- Before the news of their queues, so that no claim passes over them for jobs that come later.
    perform {schema}.tell_workers('suspects') where p_rows <> '{}';
    return query select id, state from {schema}.apply_outcomes(p_rows, v_outcomes, null);
end $$;

-- The jobs in a worker's queues that the crashes of release 0.1.0 have put outside `job_ready`.
create function {schema}.left_by_old_crashes(p_worker bigint) returns setof {schema}.job
language sql stable as $$
    select job.*
    from {schema}.worker, jsonb_object_keys(worker.handles) as handled (queue),
    lateral (
        select * from {schema}.job
        where queue = handled.queue collate "C" and state = 'available' and crashes >= 3
        offset 0
    ) as job
    where worker.id = p_worker
$$;

create function {schema}.has_suspects(p_worker bigint) returns boolean
language plpgsql stable {fixed_plans} as $$
begin
    return exists (select from {schema}.suspect)
        or exists (select from {schema}.left_by_old_crashes(p_worker));
end $$;

-- Forgets the suspects that have been cleared, and takes over those of release 0.1.0 once none of
-- its workers is left to run them.
create function {schema}.tidy_suspects(p_worker bigint) returns void
language sql as $$
    delete from {schema}.suspect where ctid = any(array(
        select ctid from {schema}.suspect
        where (select suspect from {schema}.job where id = job_id) is not true
        for update skip locked
    ));

    with adopted as (
        update {schema}.job set suspect = true, crashes = 2, more_crashes = {crashes} - 2
        where ctid = any(array(
            select ctid from {schema}.job
            where (state = 'available' and crashes >= 3) is true and id = any(array(
                select id from {schema}.left_by_old_crashes(p_worker) as job
                where not exists (
                    select from {schema}.live_worker
                    where schema_version = 1 and handles -> job.queue ? job.kind
                )
            ))
            for update skip locked
        ))
        returning id
    )
    insert into {schema}.suspect (job_id, deaths, crowd, pinned, lasted, had_started, since)
    select id, 1, count(*) over (), 0, 1, true, clock_timestamp() from adopted
    on conflict do nothing;
$$;

-- The suspects that a worker could start, the likeliest to be innocent first within a priority.
-- `Suspect` in `store/suspects.py` explains the columns.
create function {schema}.waiting_suspects(p_worker bigint, p_most integer)
returns table (
    id bigint, queue text, kind text, key text, priority integer, crowd integer, at_once integer,
    watched_for float8, runs_alone boolean, may_drain boolean
)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
begin
    perform {schema}.tidy_suspects(p_worker);
    return query
    select job.id, job.queue collate "default", job.kind collate "default",
           job.key collate "default", job.priority, (its).crowd,
           case when (its).deaths > 1 then ((its).crowd + 1) / 2 end,
           case when (its).deaths > 1 then {schema}.watched_for(its) else 0 end,
           runs_alone, fit.workers[1] = p_worker
    from {schema}.suspect as its, {schema}.must_run_alone(its) as runs_alone,
    lateral (select * from {schema}.job where id = (its).job_id offset 0) as job,
    lateral (select array(
        select worker.id from {schema}.live_worker as worker
        where schema_version > 1 and handles -> job.queue ? job.kind
          and worker.id <> all(coalesce(job.unfit_for, '{}'))
          and case when runs_alone then
                  statement_timestamp() > worker.started_at + {schema}.steady_after(its, lease)
                  -- If none has become steady it runs all the same, and nothing is pinned on it.
                  or statement_timestamp()
                      > since + 2 * {schema}.steady_after(its, lease) + lease
              else worker.id = p_worker end
        order by worker.started_at
    ) offset 0) as fit (workers)
    where job.suspect and job.crashes < 3 and p_worker = any(fit.workers)
      and {schema}.shown_state(job.state, job.run_at) = 'available'
      and not exists (select from {schema}.queue where name = job.queue and paused)
    order by job.priority, runs_alone, (its).deaths > 1, case when (its).deaths > 1 then -(its).crowd end,
             job.run_at, job.id
    limit p_most;
end $$;
