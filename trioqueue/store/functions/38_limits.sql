-- Limits that bind every process. Claims on a limited queue take turns under an advisory lock,
-- and count in a later statement than the one that took it, so they see all earlier claims.

create type {schema}.claim_request as (
    worker bigint,
    queue text,
    kinds text[],
    -- The only suspects that it may take.
    suspects bigint[],
    wanted integer,
    -- How many of `wanted` would start at once.
    free integer,
    -- By kind, its runner, for the runners that have a capacity.
    runners jsonb,
    -- Set if all the kinds have the same one of those.
    sole_runner text,
    -- Whether all that this worker has claimed from the queue has started, or gone back.
    all_started boolean,
    -- The most seconds from this claim to the start of its jobs.
    start_within float8,
    -- Where the last claim stopped; starting there skips the dead index entries before it.
    after_priority integer,
    after_run_at float8,
    after_id bigint,
    -- Where the last walk over the keys stopped, and whether to look for jobs without a key too.
    after_key text,
    seek_keyless boolean
);

create function {schema}.declare_queues(p_queues jsonb) returns void
language plpgsql as $$
declare
    v_new {schema}.queue;
    v_old {schema}.queue;
begin
    for v_new in select * from jsonb_populate_recordset(null::{schema}.queue, p_queues) order by name
    loop
        insert into {schema}.queue (name) values (v_new.name) on conflict do nothing;
        select * into v_old from {schema}.queue where name = v_new.name;
        v_new.paused := v_old.paused;
        continue when v_new is not distinct from v_old;

        perform pg_advisory_xact_lock({schema}.lock_key('queue ' || v_new.name));
        update {schema}.queue
        set (global_limit, key_limit, rate, rate_per, key_rate, key_rate_per, ordered) = (
            v_new.global_limit, v_new.key_limit, v_new.rate, v_new.rate_per, v_new.key_rate,
            v_new.key_rate_per, v_new.ordered
        )
        where name = v_new.name;
        -- Past starts count for as long as the new rate says.
        delete from {schema}.rate_use
        where queue = v_new.name
          and case when key = '' then v_new.rate else v_new.key_rate end is null;
        update {schema}.rate_use
        set expires_at = expires_at + {schema}.seconds(coalesce(
            case when key = '' then v_new.rate_per - v_old.rate_per
                 else v_new.key_rate_per - v_old.key_rate_per end, 0
        ))
        where queue = v_new.name;
        perform pg_notify('{channel}', 'queue ' || v_new.name);
    end loop;
end $$;

create function {schema}.rate_period(p_queue {schema}.queue, p_key text) returns float8
language sql immutable
return case when p_key = '' then (p_queue).rate_per else (p_queue).key_rate_per end;

-- A job starts some time after its claim, so its start is first reserved for the latest time at
-- which it can happen.
create function {schema}.reserve_starts(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_claim bigint, p_rows tid[]
) returns void
language plpgsql as $$
begin
    insert into {schema}.rate_use (queue, key, worker_id, slot, starts, expires_at)
    select p_queue.name, reserved.key, p_request.worker, p_claim, count(*),
           clock_timestamp()
               + {schema}.seconds(p_request.start_within + {schema}.rate_period(p_queue, reserved.key))
    from {schema}.job, unnest(array['', job.key]) as reserved (key)
    where job.ctid = any(p_rows) and reserved.key is not null
      and {schema}.rate_period(p_queue, reserved.key) is not null
    group by reserved.key;
end $$;

-- Turns a worker's reservations into starts, now. Those merge by hundredths of the period, which
-- bounds the rows that a claim has to add up.
create function {schema}.confirm_starts(p_queue {schema}.queue, p_worker bigint) returns void
language plpgsql as $$
declare
    v_now constant timestamptz := clock_timestamp();
begin
    with confirmed as (
        delete from {schema}.rate_use
        where queue = p_queue.name and worker_id = p_worker and worker_id <> 0
          and expires_at > v_now + {schema}.seconds({schema}.rate_period(p_queue, key))
        returning key, starts, {schema}.rate_period(p_queue, key) as period
    )
    insert into {schema}.rate_use as used (queue, key, worker_id, slot, starts, expires_at)
    select p_queue.name, key, 0, floor(date_part('epoch', v_now) * 100 / period), sum(starts),
           v_now + {schema}.seconds(period)
    from confirmed group by key, period
    on conflict (queue, key, worker_id, slot) do update
    set starts = used.starts + excluded.starts, expires_at = excluded.expires_at;
end $$;

-- How many jobs may start now, by the limits on the whole queue. Null means that another
-- worker is claiming from it.
create function {schema}.allowance(
    p_queue {schema}.queue, p_request {schema}.claim_request
) returns integer
language plpgsql as $$
declare
    v_allowed integer := p_request.wanted;
begin
    if not pg_try_advisory_xact_lock({schema}.lock_key('queue ' || p_queue.name)) then
        return null;
    end if;
    if num_nonnulls(p_queue.rate, p_queue.key_rate) > 0 then
        delete from {schema}.rate_use
        where queue = p_queue.name and expires_at <= statement_timestamp();
        if p_request.all_started then
            perform {schema}.confirm_starts(p_queue, p_request.worker);
        end if;
        select least(p_request.free, p_queue.rate - coalesce(sum(starts), 0)) into v_allowed
        from {schema}.rate_use where queue = p_queue.name and key = '';
    end if;
    if p_queue.global_limit is not null then
        select least(v_allowed, p_request.free, p_queue.global_limit - count(*)) into v_allowed
        from {schema}.job where queue = p_queue.name and state = 'running';
    end if;
    return greatest(v_allowed, 0);
end $$;

create type {schema}.candidate as (
    address tid, priority integer, run_at timestamptz, id bigint, key text collate "C"
);

-- Key by key, the jobs that may start, up to the key's entry in `p_counts` or else `p_most`.
-- In an ordered queue that is its first job: the one that has started, or else the oldest.
create function {schema}.startable(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_running jsonb,
    p_keys text[], p_counts integer[], p_most integer
) returns setof {schema}.candidate
language sql stable as $$
    select job.*, free.key
    from (
        select asked.key collate "C", least(
            coalesce(asked.count, p_most),
            case when p_queue.ordered then 1 else p_queue.key_limit end
                - coalesce((p_running ->> asked.key)::integer, 0),
            case when p_queue.key_rate is not null then p_queue.key_rate - (
                select coalesce(sum(starts), 0) from {schema}.rate_use
                where queue = p_queue.name and key = asked.key
            ) end
        ) as room
        from unnest(p_keys, p_counts) as asked (key, count)
        offset 0
    ) as free,
    lateral (
        select address, priority, run_at, id from (
            select ctid as address, priority, run_at, id, state, kind, unfit_for, suspect, crashes
            from {schema}.job
            where queue = p_queue.name and key = free.key
            order by started_at is null, id limit 1
        ) as first
        where p_queue.ordered and {is_ready} and {fits}
        union all (
            select ctid, priority, run_at, id from {schema}.job
            where not p_queue.ordered and queue = p_queue.name and key = free.key
              and state = 'available' and (crashes < 3) is true and {fits}
            order by priority, run_at, id limit free.room
        )
    ) as job
    where free.room > 0
$$;

-- Takes keys in turn, from where the last walk stopped, for when the front of the queue is held
-- up. Its cost is bounded however many jobs wait.
create function {schema}.walk_keys(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_running jsonb, p_tried jsonb,
    p_wanted integer, out rows tid[], out last_key text, out keyless boolean, out cut_short boolean
)
language plpgsql as $$
declare
    v_start constant text collate "C" := coalesce(p_request.after_key, '');
    v_budget integer := p_wanted + 2000;
    v_wrapped boolean := false;
    v_step integer;
    v_keys text[];
    v_found tid[];
    v_last_found text;
begin
    rows := '{}'; last_key := v_start; keyless := p_request.seek_keyless; cut_short := false;
    while cardinality(rows) < p_wanted loop
        cut_short := v_budget <= 0;
        if cut_short then
            -- So that new jobs do not wait for the walk to come round.
            v_keys := array(select distinct key from (
                select key from {schema}.job
                where queue = p_queue.name and {is_ready}
                order by priority desc, run_at desc, id desc limit 100
            ) as newest where key is not null);
        else
            v_step := greatest(p_wanted - cardinality(rows), 32);
            v_budget := v_budget - v_step;
            v_keys := array(
                with recursive walk (key) as (
                    select last_key collate "C"
                    union all
                    select (select job.key from {schema}.job
                            where queue = p_queue.name and job.key > walk.key
                              and state = 'available'
                            order by job.key, priority, run_at, id limit 1)
                    from walk where key is not null and not (v_wrapped and key >= v_start)
                )
                select key from walk where key is not null offset 1 limit v_step
            );
        end if;

        select array_agg(address), max(key) into v_found, v_last_found from (
            select address, key from {schema}.startable(
                p_queue, p_request, p_running,
                array(select key from unnest(v_keys) as key where not p_tried ? key),
                null, p_wanted
            )
            limit p_wanted - cardinality(rows)
        ) as found;
        rows := rows || v_found;
        exit when cut_short;

        if cardinality(rows) >= p_wanted then
            last_key := v_last_found;
        elsif cardinality(v_keys) = v_step or v_wrapped then
            last_key := coalesce(v_keys[cardinality(v_keys)], last_key);
            exit when cardinality(v_keys) < v_step;
        else
            last_key := ''; v_wrapped := true;
            if keyless then
                v_found := array(
                    select ctid from {schema}.job
                    where queue = p_queue.name and {is_ready}
                      and (key is null) = true and {fits}
                    order by priority, run_at, id limit p_wanted - cardinality(rows)
                );
                rows := rows || v_found; keyless := v_found <> '{}';
            end if;
        end if;
    end loop;
end $$;

-- The jobs to claim from a queue with limits on its keys, and what to tell the worker.
create function {schema}.pick_by_key(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_wanted integer,
    out rows tid[], out report jsonb
)
language plpgsql as $$
declare
    v_size constant integer := p_wanted + greatest(p_wanted / 2, 100);
    v_front {schema}.candidate[];
    v_first {schema}.candidate;
    v_running jsonb;
    v_keys text[];
    v_counts integer[];
    v_walk record;
begin
    v_front := array(
        select (ctid, priority, run_at, id, key)::{schema}.candidate from {schema}.job
        where queue = p_queue.name and {is_ready} and {is_past_cursor} and {fits}
        order by priority, run_at, id limit v_size
    );
    v_first := v_front[1];
    rows := '{}'; report := '{}';
    if v_front = '{}' then
        return;
    end if;

    select jsonb_object_agg(key, jobs) into v_running from (
        select key, count(*) as jobs from {schema}.job
        where queue = p_queue.name and state = 'running' group by key
    ) as running where key is not null;
    select array_agg(key), array_agg(jobs) into v_keys, v_counts from (
        select key, count(*) as jobs from unnest(v_front) where key is not null group by key
    ) as keys;
    -- Locked here, so that others take the place of a job that a transaction holds.
    rows := array(
        select address from (
            select * from {schema}.startable(
                p_queue, p_request, v_running, v_keys, v_counts, p_wanted
            )
            union all
            select * from unnest(v_front) where key is null
            order by priority, run_at, id
        ) as candidates,
        lateral (
            select from {schema}.job where ctid = address and {is_takeable} for update skip locked
        ) as locked
        limit p_wanted
    );
    report := jsonb_build_object('held_back', cardinality(rows) < cardinality(v_front));
    if v_first.id is not null then
        report := report || jsonb_build_object('position', jsonb_build_array(
            v_first.priority, date_part('epoch', v_first.run_at), v_first.id - 1
        ));
    end if;

    if cardinality(rows) < p_wanted and cardinality(v_front) >= v_size then
        v_walk := {schema}.walk_keys(
            p_queue, p_request, v_running, coalesce(jsonb_object(v_keys, v_keys), '{}'),
            p_wanted - cardinality(rows)
        );
        rows := rows || v_walk.rows;
        report := report || jsonb_build_object(
            'last_key', v_walk.last_key, 'keyless', v_walk.keyless,
            -- A key at the front may have room for more jobs than it has there.
            'more', rows <> '{}' and (v_walk.cut_short or not p_queue.ordered or v_walk.keyless)
        );
    end if;
end $$;
