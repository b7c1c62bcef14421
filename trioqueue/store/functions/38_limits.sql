-- Limits that bind every process. Claims on a limited queue take turns under an advisory lock,
-- and count in a later statement than the one that took it, so they see all earlier claims.

-- What a claim has learnt of a limited queue, from taking its lock until it has taken the jobs.
create type {schema}.limits as (
    -- How many jobs may start now, by the limits on the whole queue.
    allowed integer,
    running bigint[],
    -- For each key that has jobs running, how many.
    running_by_key jsonb,
    -- The row of `running_list`, if one is being kept.
    list_row tid,
    bookmark {schema}.bookmark,
    -- As `examine_keys` gives them.
    stale {schema}.stale_key[],
    last_key {schema}.place,
    crowded text[]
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
        -- Release 0.1.0 gives none.
        v_new.fair := v_new.fair is true;
        continue when v_new is not distinct from v_old;

        perform pg_advisory_xact_lock({schema}.lock_key('queue ' || v_new.name));
        update {schema}.queue
        set (global_limit, key_limit, rate, rate_per, key_rate, key_rate_per, ordered, fair) = (
            v_new.global_limit, v_new.key_limit, v_new.rate, v_new.rate_per, v_new.key_rate,
            v_new.key_rate_per, v_new.ordered, v_new.fair
        )
        where name = v_new.name;
        delete from {schema}.running_list where queue = v_new.name;
        if (v_new.ordered, v_new.fair, v_new.key_limit is null, v_new.key_rate, v_new.key_rate_per)
           is distinct from
           (v_old.ordered, v_old.fair, v_old.key_limit is null, v_old.key_rate, v_old.key_rate_per)
        then
            delete from {schema}.key_state where queue = v_new.name;
            perform {schema}.note_all_keys(v_new.name, '');
        end if;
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
    p_queue {schema}.queue, p_request {schema}.claim_request, p_claim bigint, p_keys text[]
) returns void
language plpgsql as $$
begin
    insert into {schema}.rate_use (queue, key, worker_id, slot, starts, expires_at)
    select p_queue.name, reserved.key, p_request.worker, p_claim, count(*),
           clock_timestamp()
               + {schema}.seconds(p_request.start_within + {schema}.rate_period(p_queue, reserved.key))
    from unnest(p_keys || array_fill(''::text, array[cardinality(p_keys)])) as reserved (key)
    where reserved.key is not null and {schema}.rate_period(p_queue, reserved.key) is not null
    group by reserved.key;
end $$;

-- Turns the reservations of a worker's claims after `p_after` into starts, now. Those merge by
-- hundredths of the period, which bounds the rows that a claim has to add up.
create function {schema}.confirm_starts(p_queue {schema}.queue, p_worker bigint, p_after bigint)
returns void
language plpgsql as $$
declare
    v_now constant timestamptz := clock_timestamp();
begin
    with confirmed as (
        delete from {schema}.rate_use
        where ctid = any(array(
            select ctid from {schema}.rate_use
            where queue = p_queue.name and worker_id = p_worker and worker_id <> 0 and slot > p_after
            order by slot
        )) and expires_at > v_now + {schema}.seconds({schema}.rate_period(p_queue, key))
        returning key, starts, {schema}.rate_period(p_queue, key) as period
    )
    insert into {schema}.rate_use as used (queue, key, worker_id, slot, starts, expires_at)
    select p_queue.name, key, 0, floor(date_part('epoch', v_now) * 100 / period), sum(starts),
           v_now + {schema}.seconds(period)
    from confirmed group by key, period
    on conflict (queue, key, worker_id, slot) do update
    set starts = used.starts + excluded.starts, expires_at = excluded.expires_at;
end $$;

-- Fills in the queue's running jobs. While a backup holds a snapshot, their index keeps an entry for
-- every job that has run. So once reading it is slow, claims keep a list for a while instead.
create function {schema}.count_running(p_queue {schema}.queue, inout limits {schema}.limits)
language plpgsql as $$
declare
    v_list record;
    v_began timestamptz;
    v_took interval;
begin
    select ctid as address, ids,
           -- Release 0.1.0 adds nothing to it.
           valid_until > clock_timestamp()
               and not exists (select from {schema}.worker where schema_version = 1) as is_valid
    into v_list from {schema}.running_list where queue = p_queue.name order by changed_at desc limit 1;

    v_began := clock_timestamp();
    with running as materialized (
        select id, key from {schema}.job
        where v_list.is_valid is not true and queue = p_queue.name and state = 'running'
        union all
        select id, key from {schema}.job
        where v_list.is_valid and id = any(v_list.ids) and (state = 'running') is true
    )
    select array(select id from running), (
        select jsonb_object_agg(key, jobs)
        from (select key, count(*) as jobs from running where key is not null group by key) as keys
        where p_queue.ordered or p_queue.key_limit is not null
    )
    into limits.running, limits.running_by_key;
    v_took := clock_timestamp() - v_began;

    if v_list.is_valid then
        limits.list_row := v_list.address;
        return;
    elsif v_list.address is not null then
        delete from {schema}.running_list where ctid = v_list.address;
    end if;
    if v_took > 4 * {slow} + cardinality(limits.running) * interval '0.004 ms' then
        insert into {schema}.running_list (queue, changed_at, valid_until, ids)
        select p_queue.name, clock_timestamp(),
               clock_timestamp() + least(greatest(200 * v_took, '1 second'), '1 minute'),
               limits.running
        where not exists (select from {schema}.worker where schema_version = 1)
        returning ctid into limits.list_row;
    end if;
end $$;

-- Takes a limited queue's lock. `allowed` is null if the claim must be tried again, as when another
-- worker is claiming from it.
create function {schema}.read_limits(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_claim bigint,
    out limits {schema}.limits
)
language plpgsql as $$
declare
    v_bookmark {schema}.bookmark;
    v_now timestamptz;
begin
    if not pg_try_advisory_xact_lock({schema}.lock_key('queue ' || p_queue.name)) then
        return;
    end if;
    -- Its limits may have been changed just before the lock was taken.
    if (select stored from {schema}.queue as stored where name = p_queue.name) is distinct from p_queue
    then
        return;
    end if;
    v_now := clock_timestamp();
    v_bookmark := jsonb_populate_record(v_bookmark, p_request.bookmark);
    limits.allowed := p_request.wanted;
    if num_nonnulls(p_queue.rate, p_queue.key_rate) > 0 then
        delete from {schema}.rate_use where ctid = any(array(
            select ctid from {schema}.rate_use
            where queue = p_queue.name
              and expires_at between coalesce(v_bookmark.expired_at, '-infinity') and v_now
            order by expires_at
        ));
        v_bookmark.expired_at := v_now;
        if p_request.all_started then
            perform {schema}.confirm_starts(
                p_queue, p_request.worker, coalesce(v_bookmark.confirmed, 0)
            );
            v_bookmark.confirmed := p_claim - 1;
        end if;
        limits.allowed := least(limits.allowed, p_request.free, p_queue.rate - (
            select coalesce(sum(starts), 0) from {schema}.rate_use
            where queue = p_queue.name and key = '' and expires_at > v_now and p_queue.rate is not null
        ));
    end if;
    if p_queue.ordered or num_nonnulls(p_queue.global_limit, p_queue.key_limit) > 0 then
        limits := {schema}.count_running(p_queue, limits);
    end if;
    if p_queue.global_limit is not null then
        limits.allowed :=
            least(limits.allowed, p_request.free, p_queue.global_limit - cardinality(limits.running));
    end if;
    limits.allowed := greatest(limits.allowed, 0);
    limits.bookmark := v_bookmark;
end $$;

-- Records that a claim has taken these jobs from a limited queue. Gives more for its report.
create function {schema}.use_limits(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_claim bigint,
    p_limits {schema}.limits, p_ids bigint[], p_keys text[], inout report jsonb
)
language plpgsql as $$
declare
    v_bookmark {schema}.bookmark := p_limits.bookmark;
    v_refreshed record;
    v_free_at timestamptz;
begin
    if p_ids is not null and p_limits.list_row is not null then
        update {schema}.running_list
        set ids = p_limits.running || p_ids, changed_at = clock_timestamp()
        where ctid = p_limits.list_row;
    end if;
    if p_ids is not null and num_nonnulls(p_queue.rate, p_queue.key_rate) > 0 then
        perform {schema}.reserve_starts(p_queue, p_request, p_claim, p_keys);
    end if;
    if p_limits.crowded <> '{}' then
        perform {schema}.skip_other_kinds(p_request, p_limits.crowded);
    end if;
    if p_limits.stale <> '{}' then
        v_refreshed := {schema}.refresh_keys(p_queue, p_limits.stale, v_bookmark);
        v_bookmark := v_refreshed.bookmark;
        if p_ids is null and not v_refreshed.has_changed and (p_limits.last_key).id is not null then
            -- None of those keys begins with a job for this worker. Its next claim examines more of
            -- them, and if that finds nothing either, the one after goes on past them.
            if v_bookmark.is_wide then
                v_bookmark.first_key := p_limits.last_key;
            end if;
            v_bookmark.is_wide := true;
            report := report || '{"is_searching": true}';
        end if;
    end if;

    if p_limits.allowed < least(p_request.free, p_request.wanted)
       and coalesce(cardinality(p_ids), 0) >= p_limits.allowed then
        report := report || '{"more": false, "held_back": true}';
        if p_queue.rate is not null then
            select expires_at into v_free_at from {schema}.rate_use
            where queue = p_queue.name and key = '' and expires_at > v_bookmark.expired_at
            order by key, expires_at limit 1;
        end if;
    elsif p_queue.key_rate is not null and p_limits.allowed > 0 then
        select wake_at into v_free_at from {schema}.key_state
        where queue = p_queue.name and wake_at > v_bookmark.woken_at order by wake_at limit 1;
    end if;
    report := report || jsonb_build_object(
        'bookmark', jsonb_strip_nulls(to_jsonb(v_bookmark)),
        'due_in',
        least((report ->> 'due_in')::float8, date_part('epoch', v_free_at - clock_timestamp()))
    );
end $$;
