-- For a queue that is ordered, fair or limited by key, `key_state` has a ready row for each key whose
-- next job is available, in the order of those jobs. So a claim never meets a key that is held up.
-- A row only says where to look: the limits and the order are checked against the jobs themselves.
-- Rows are written under the queue's lock, before a claim from `key_change`, and after it.
--
-- A row's place is at or before that of its key's next job. It is allowed to lag while one claim
-- sees all the ready keys anyway, which spares a busy key a write for each job.

-- Works out these keys' rows afresh. While that is slow, a key that has nothing to start keeps a row
-- for a minute, so that its next look-up need not pass its dead rows.
create function {schema}.refresh_keys(
    p_queue {schema}.queue, p_keys {schema}.stale_key[], inout bookmark {schema}.bookmark,
    out has_changed boolean
)
language plpgsql as $$
declare
    v_now constant timestamptz := clock_timestamp();
    v_first {schema}.place;
begin
    with looked as materialized (
        select stale.key, old.address, old.content as old, new.*, old.skip_kinds, skip.*,
               (new.priority is not null or new.keep and not bound.has_expired) as is_needed
        from unnest(p_keys) as stale
        left join lateral (
            select ctid as address, *, (kind, priority, run_at, id, turn, wake_at is null) as content
            from {schema}.key_state where queue = p_queue.name and key = stale.key
            order by changed_at desc limit 1
        ) as old on true,
        lateral (
            select case when old.key is null then {first_priority}
                        else least(old.priority, stale.priority) end,
                   case when old.key is null then '-infinity' else least(old.run_at, stale.run_at) end,
                   case when old.key is null then 0 else least(old.id, stale.id) end,
                   num_nonnulls(old.priority, stale.id, stale.turn) = 0
        ) as bound (priority, run_at, id, has_expired),
        lateral (select old.skip_id is not null and stale.kind = any(old.skip_kinds || array['']))
            as its (lowers_skip),
        lateral (
            select lowers_skip,
                   least(old.skip_priority, case when lowers_skip then stale.priority end),
                   least(old.skip_run_at, case when lowers_skip then stale.run_at end),
                   least(old.skip_id, case when lowers_skip then stale.id end)
        ) as skip (is_lowered, skip_priority, skip_run_at, skip_id)
        left join lateral (
            (select priority, run_at, id, kind, true as is_available from {schema}.job
             where not p_queue.ordered and queue = p_queue.name and key = stale.key
               and state = 'available'
               and (priority, run_at, id) >= (bound.priority, bound.run_at, bound.id)
             order by priority, run_at, id limit 1)
            union all
            select coalesce(started.priority, oldest.priority), coalesce(started.run_at, oldest.run_at),
                   least(started.id, oldest.id), coalesce(started.kind, oldest.kind),
                   coalesce(started.state, oldest.state) = 'available'
            from (select where p_queue.ordered) as this
            left join (
                select * from {schema}.job
                where queue = p_queue.name and key = stale.key and state <> 'running'
                  and (started_at is null, id) >= (false, bound.id) and (started_at is null) <= false
                order by started_at is null, id limit 1
            ) as started on true
            left join (
                select * from {schema}.job
                where queue = p_queue.name and key = stale.key
                  and (started_at is null, id) >= (true, bound.id)
                order by started_at is null, id limit 1
            ) as oldest on true
        ) as next on true,
        lateral (
            select case when p_queue.ordered then next.kind
                        when old.priority is null then stale.kind
                        when old.kind <> stale.kind then '' else old.kind end,
                   case when is_available then next.priority end, next.run_at, next.id,
                   case when not p_queue.fair then next.run_at
                        when old.priority is null then coalesce(stale.turn, v_now)
                        else coalesce(stale.turn, old.turn) end,
                   case when is_available is not true then v_now + interval '1 minute'
                        when p_queue.key_rate is not null then (
                            select case when sum(starts) >= p_queue.key_rate then least(
                                min(expires_at), v_now + {schema}.seconds(p_queue.key_rate_per)
                            ) end
                            from {schema}.rate_use
                            where queue = p_queue.name and key = stale.key and expires_at > v_now
                        ) end,
                   (bookmark.is_slow or old.keep) is true or stale.key = ''
            offset 0
        ) as new (kind, priority, run_at, id, turn, wake_at, keep)
    ), changed as materialized (
        select * from looked
        where case when not is_needed then address is not null
                   else wake_at is not null or is_lowered
                       or old is distinct from (kind, priority, run_at, id, turn, true) end
    ), deleted as (
        delete from {schema}.key_state where ctid = any(array(select address from changed))
    ), inserted as (
        insert into {schema}.key_state (
            queue, key, changed_at, kind, priority, run_at, id, turn, wake_at, keep,
            skip_kinds, skip_priority, skip_run_at, skip_id
        )
        select p_queue.name, key, clock_timestamp(), coalesce(kind, ''), priority, run_at, id, turn,
               wake_at, keep, skip_kinds, skip_priority, skip_run_at, skip_id
        from changed where is_needed
    )
    select min(priority) filter (where wake_at is null), min(turn) filter (where wake_at is null), 0,
           count(*) > 0
    into v_first.priority, v_first.run_at, v_first.id, has_changed
    from changed;

    bookmark.is_slow :=
        clock_timestamp() > v_now + 2 * {slow} + cardinality(p_keys) * interval '0.05 ms';
    if v_first.priority is not null and (bookmark.first_key).id is not null then
        bookmark.first_key := least(bookmark.first_key, v_first);
    end if;
end $$;

-- Notes in these keys' rows where their first jobs of the worker's kinds are, so that later claims
-- need not pass the jobs of other kinds again.
create function {schema}.skip_other_kinds(p_request {schema}.claim_request, p_keys text[]) returns void
language plpgsql as $$
begin
    update {schema}.key_state as its
    set (skip_kinds, skip_priority, skip_run_at, skip_id) = (
        select p_request.kinds, coalesce(min(priority), 2147483647), coalesce(min(run_at), 'infinity'),
               coalesce(min(id), 9223372036854775807)
        from (
            select priority, run_at, id from {schema}.job
            where queue = its.queue and key = its.key and state = 'available'
              and (priority, run_at, id) >= (its.priority, its.run_at, its.id)
              and kind = any(p_request.kinds)
            order by priority, run_at, id limit 1
        ) as first
    )
    where ctid = any(array(
        select address from unnest(p_keys) as wanted (key),
        lateral (
            select ctid from {schema}.key_state where queue = p_request.queue and key = wanted.key
            order by changed_at desc limit 1
        ) as found (address)
    ));
end $$;

-- Goes through the next keys that have available jobs, for the walks that are to begin after
-- `p_walks`. It adds the keys at the front of the queue, which must not wait for it to get to them.
create function {schema}.walk_keys(
    p_queue text, p_walks text[], out keys text[], out is_done boolean
)
language plpgsql as $$
declare
    v_after constant text := (select max(after collate "C") from unnest(p_walks) as after);
begin
    if '' = any(p_walks) then
        -- The rows that are kept for keys with no available job, which it will not come to.
        delete from {schema}.key_state where queue = p_queue and wake_at is not null and priority is null;
    end if;
    keys := array(
        with recursive walk (key) as (
            select v_after collate "C"
            union all
            select (select key from {schema}.job
                    where queue = p_queue and key > walk.key and state = 'available'
                    order by key, priority limit 1)
            from walk where key is not null
        )
        select key from walk where key is not null offset 1 limit {keys_at_once}
    );
    is_done := true;
    if cardinality(keys) = {keys_at_once} then
        perform {schema}.note_all_keys(p_queue, keys[cardinality(keys)]);
        is_done := false;
    end if;
    if v_after <> '' and '' = any(p_walks) then
        perform {schema}.note_all_keys(p_queue, '');
        is_done := false;
    end if;
    keys := keys || array(
        select key from {schema}.job where queue = p_queue and {is_ready} and not is_done
        order by priority, run_at, id limit {keys_at_once} / 4
    );
end $$;

-- The changes to consume now: those that `p_seen` does not see, or without it all of them. If they
-- are too many, it gives the most urgent and the newest, and `is_all` is false.
create function {schema}.next_key_changes(
    p_queue text, p_seen pg_snapshot, out rows tid[], out is_all boolean
)
language plpgsql as $$
declare
    v_most constant integer := {keys_at_once} / 4;
begin
    if p_seen is not null then
        select array_agg(ctid), count(*) < v_most and coalesce(sum(size), 0) <= {keys_at_once}
        into rows, is_all
        from (
            select ctid, cardinality(keys) as size from {schema}.key_change
            where queue = p_queue and xid >= pg_snapshot_xmax(p_seen)
            union all
            select late.* from pg_snapshot_xip(p_seen) as open_xid,
            lateral (
                select ctid, cardinality(keys) from {schema}.key_change
                where queue = p_queue and xid = open_xid offset 0
            ) as late
            limit v_most
        ) as unseen;
        if is_all then
            return;
        end if;
    end if;

    select array_agg(ctid) filter (where before < {keys_at_once}),
           count(*) < v_most and coalesce(max(before), 0) < {keys_at_once}
    into rows, is_all
    from (
        select ctid, {keys_before} as before from {schema}.key_change where queue = p_queue
        window ahead as (order by priority, made_at rows between unbounded preceding and 1 preceding)
        limit v_most
    ) as urgent;
    rows := rows || array(
        select ctid from (
            select ctid, {keys_before} as before from {schema}.key_change
            where queue = p_queue and not is_all
            window ahead as (order by xid desc rows between unbounded preceding and 1 preceding)
            limit v_most
        ) as newest
        where before < {keys_at_once} / 4
    );
end $$;

-- Brings a queue's rows up to date with its changes, and with the keys whose sleep has ended.
-- Afterwards `seen` is null if some changes are left.
create function {schema}.catch_up_keys(p_queue {schema}.queue, inout bookmark {schema}.bookmark)
language plpgsql as $$
declare
    v_now constant timestamptz := clock_timestamp();
    v_snapshot constant pg_snapshot := pg_current_snapshot();
    v_changes constant record := {schema}.next_key_changes(p_queue.name, bookmark.seen);
    v_stale {schema}.stale_key[];
    v_walks text[];
    v_walk record;
begin
    bookmark.seen := case when v_changes.is_all then v_snapshot end;
    if v_changes.rows <> '{}' then
        with consumed as (
            delete from {schema}.key_change where ctid = any(v_changes.rows) returning *
        )
        select array(
                   select (key, kind, priority, run_at, id, null)::{schema}.stale_key
                   from (
                       select key, kind, priority, min(run_at) as run_at, min(id) as id,
                              bool_and(are_new) as are_new
                       from (select unnest(keys) as key, * from consumed) as each
                       group by key, kind, priority
                   ) as change
                   -- Jobs that join a key's backlog, as most do, change nothing.
                   where (are_new and (
                       select kind in (change.kind, '') and wake_at is null and id < change.id
                          and (priority, run_at) <= (change.priority, change.run_at)
                          and (change.kind = any(skip_kinds)) is not true
                       from {schema}.key_state where queue = p_queue.name and key = change.key
                       order by changed_at desc limit 1
                   )) is not true
               ),
               array(select walk_after from consumed where keys is null)
        into v_stale, v_walks;
    end if;
    if v_walks <> '{}' then
        v_walk := {schema}.walk_keys(p_queue.name, v_walks);
        bookmark.seen := case when v_walk.is_done then bookmark.seen end;
        v_stale := v_stale || array(
            select (walked.key, sole.kind, {first_priority}, '-infinity', 0, null)::{schema}.stale_key
            from unnest(v_walk.keys) as walked (key),
            lateral (
                select case when count(*) < 10 and min(kind) = max(kind) then min(kind) else '' end
                from (
                    select kind from {schema}.job
                    where not p_queue.ordered and queue = p_queue.name and key = walked.key
                      and state = 'available'
                    order by priority, run_at, id limit 10
                ) as first
            ) as sole (kind)
        );
    end if;

    if (bookmark.checked_at > v_now - interval '1 second') is not true then
        -- A change made behind our back, as by hand, would otherwise stall its key for good.
        v_stale := v_stale || array(
            select (key, kind, priority, run_at, id, null)::{schema}.stale_key from (
                (select * from {schema}.job where queue = p_queue.name and {is_ready}
                 and bookmark.is_idle order by priority, run_at, id limit {keys_checked})
                union all
                (select * from {schema}.job where queue = p_queue.name and {is_ready}
                 and bookmark.is_idle order by priority desc, run_at desc, id desc limit {keys_checked})
            ) as ends
        );
        bookmark.checked_at := v_now;
        bookmark.is_wide := bookmark.is_wide and bookmark.is_idle;
    end if;
    if p_queue.key_rate is not null or bookmark.checked_at = v_now then
        select v_stale || array_agg((key, null, null, null, null, null)::{schema}.stale_key),
               case when count(*) < {keys_at_once} then v_now else max(wake_at) end
        into v_stale, bookmark.woken_at
        from (
            select key, wake_at from {schema}.key_state
            where queue = p_queue.name
              and wake_at between coalesce(bookmark.woken_at, '-infinity') and v_now
            order by wake_at limit {keys_at_once}
        ) as woken;
    end if;

    if v_stale <> '{}' then
        v_stale := array(
            select (
                key, case when min(kind) < max(kind) then '' else min(kind) end,
                min(priority), min(run_at), min(id), null
            )::{schema}.stale_key
            from unnest(v_stale) where key is not null group by key
        );
        bookmark := ({schema}.refresh_keys(p_queue, v_stale, bookmark)).bookmark;
    end if;
end $$;
