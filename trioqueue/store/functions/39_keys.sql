-- Choosing the jobs of a queue that is ordered, fair or limited by key.

-- How many more of a key's jobs may start. `p_running` counts those that run, by key.
create function {schema}.key_room(p_queue {schema}.queue, p_running jsonb, p_key text)
returns integer
language sql stable
return coalesce(case when (p_queue).ordered then 1 else (p_queue).key_limit end, 2147483647)
    - coalesce((p_running -> p_key)::integer, 0);

-- Up to `p_most` jobs of a key that the worker can take, from that place on. No row if it has none.
create function {schema}.available_jobs_of(
    p_request {schema}.claim_request, p_key text, p_from {schema}.place, p_most integer
) returns table (jobs {schema}.candidate[])
language sql stable as $$
    select array_agg(job) from (
        select (ctid, priority, run_at, id, true)::{schema}.candidate from {schema}.job
        where queue = p_request.queue and key = p_key and state = 'available'
          and (priority, run_at, id) >= ((p_from).priority, (p_from).run_at, (p_from).id)
          and (crashes < 3) is true and {fits}
          -- A job that a transaction holds must not use up the key's share. Few have an `xmax`.
          and (xmax = 0 or exists (
              select from {schema}.job as same where same.ctid = job.ctid and {is_takeable}
              for update skip locked
          ))
        order by priority, run_at, id limit p_most
    ) as available (job)
    having count(*) > 0
$$;

-- The first `p_most` jobs of an ordered key, from `p_id` on: a row for those that have started, and
-- then one for the others. `first_odd` is the number of the first that the worker cannot take, or
-- that is not as the key's row describes them.
create function {schema}.first_jobs_of(
    p_request {schema}.claim_request, p_key text, p_kind text, p_priority integer,
    p_run_at timestamptz, p_id bigint, p_most integer
) returns table (jobs {schema}.candidate[], first_odd integer)
language sql stable as $$
    select found.* from unnest(array[false, true]) as is_new,
    lateral (
        select array_agg(job), array_position(array_agg((job).fits and is_alike), false) from (
            select {candidate}, (kind, priority) = (p_kind, p_priority) and run_at >= p_run_at
            from {schema}.job
            where queue = p_request.queue and key = p_key
              and (started_at is null, id) >= (is_new, p_id) and (started_at is null) <= is_new
            order by started_at is null, id limit p_most
        ) as oldest (job, is_alike)
        having count(*) > 0
    ) as found
$$;

-- The jobs of the first ready keys and `p_keyless`, in the order in which they should start, and as
-- far as that order is certain. `stale` is the keys whose rows must be refreshed once the jobs have
-- been claimed. `last_key` is the place of the last key that it examined, if there may be more.
-- `crowded` is the keys with several kinds, if it was slow and they may be why.
--
-- A key costs several times what a job does. So a worker that is prefetching, and thus has quick
-- jobs, gets up to 16 of each from fewer keys, rather than one of each from thousands. In an
-- ordered queue those follow the key's first job, and the worker runs them one after another.
--
-- A job of an ordered key with an id above `p_last_id` is left alone: an earlier one may have been
-- committed below the key's row since the changes were read. Null means that no row can be relied on.
create function {schema}.examine_keys(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_limits {schema}.limits,
    p_from {schema}.place, p_last_id bigint, p_keyless {schema}.candidate[],
    out rows tid[], out firsts tid[], out stale {schema}.stale_key[], out has_more boolean,
    out is_held_back boolean, out first_key {schema}.place, out last_key {schema}.place,
    out crowded text[]
)
language plpgsql as $$
declare
    v_wanted constant integer := p_limits.allowed;
    v_prefetched constant integer := greatest(v_wanted - p_request.free, 0);
    v_further constant integer := case when (p_limits.bookmark).is_wide then {keys_at_once} else 0 end;
    v_most constant integer := v_wanted + {spare_candidates} + v_further;
    v_fewer constant integer :=
        least(greatest(p_request.free, v_wanted / 16, {fewest_keys}) + v_further, v_most);
    v_is_only_fair constant boolean :=
        not p_queue.ordered and num_nonnulls(p_queue.key_limit, p_queue.key_rate) = 0;
    v_running constant jsonb := p_limits.running_by_key;
    v_now constant timestamptz := clock_timestamp();
    v_served text[];
    v_outdated text[];
    v_ends {schema}.place[];
    v_mixed text[];
begin
    with ready as materialized (
        select key_row.*, {schema}.key_room(p_queue, v_running, key) as room
        from unnest(p_request.kinds || array['']) as asked (kind),
        lateral (
            select key, kind, priority, turn, run_at, id, changed_at,
                   case when p_request.kinds <@ skip_kinds
                        then (skip_priority, skip_run_at, skip_id)::{schema}.place end as skip_to
            from {schema}.key_state
            where queue = p_queue.name and kind = asked.kind and wake_at is null
              and (priority, turn, id) >= (p_from.priority, p_from.run_at, p_from.id)
            order by priority, turn, id
            limit case when v_is_only_fair then v_fewer
                       else v_most + coalesce(cardinality(p_limits.running), 0) end
        ) as key_row
        order by priority, turn, id
    ), plan as materialized (
        -- Followers overtake other keys' older jobs, so all keys must get theirs within 8 claims.
        select in_rows, case when in_rows then greatest(v_fewer, ready / 8) else v_most end as most
        from (
            select count(*), v_is_only_fair
                or p_queue.ordered and v_prefetched > 0 and (p_queue.fair or count(*) < v_most)
            from ready where room > 0
        ) as keys (ready, in_rows)
    ), keys as materialized (
        -- A key's share is the most that it needs if those before it have as many jobs to start.
        select *, case
            when not p_queue.ordered then least(room, 1 + (v_wanted - 1) / count(*) over ahead)
            when (select in_rows from plan) then 1 + v_prefetched / count(*) over ()
            else 1
        end::integer as share
        from (
            select key, kind, priority, turn, run_at, id, changed_at, skip_to,
                   row_number() over () as rank,
                   least(room, case when p_queue.key_rate is not null then p_queue.key_rate - (
                       select coalesce(sum(starts), 0) from {schema}.rate_use
                       where queue = p_queue.name and key = ready.key and expires_at > v_now
                   ) end) as room
            from ready where room > 0 limit (select most from plan)
        ) as first
        window ahead as (order by priority, case when not p_queue.fair then rank end)
    ), examined as materialized (
        select keys.*, next.*
        from keys left join lateral (
            select *, null::integer as first_odd
            from {schema}.available_jobs_of(
                p_request, keys.key, greatest(skip_to, (priority, run_at, id)::{schema}.place),
                greatest(keys.share, 0)
            ) as jobs
            where not p_queue.ordered and keys.room > 0
            union all
            -- The one beyond its share is only looked at.
            select * from {schema}.first_jobs_of(
                p_request, keys.key, keys.kind, keys.priority, keys.run_at,
                case when p_last_id is null then 0 else keys.id end, keys.share + 1
            )
            where p_queue.ordered and keys.room > 0
            limit 1
        ) as next on true
    ), last as (
        select priority, turn, id from keys where rank = (select most from plan)
    ), certain as materialized (
        -- Past a key's share, or past the last key, lie jobs that have not been seen.
        select (job).priority, case when p_queue.fair then share + 1 else 1 end,
               case when p_queue.fair then turn else (job).run_at end, (job).id
        from examined, lateral (select jobs[share]) as cut (job)
        where share < room and cardinality(jobs) = share
        union all
        select priority, case when in_rows then v_most else 1 end, turn, id from last, plan
        where v_further = 0
        order by 1, 2, 3, 4 limit 1
    ), placed as (
        select key, (job).address, (job).priority,
               case when p_queue.fair or p_queue.ordered and key <> '' then nth else 1 end as round,
               case when p_queue.fair then turn else (job).run_at end as turn, (job).id
        from (
            select key, turn, unnest(jobs) as job, generate_subscripts(jobs, 1) as nth
            from (
                select key, turn,
                       jobs[:least(share, greatest(coalesce(first_odd - 1, share), 1))]
                from examined
                union all
                select '', coalesce((
                    select turn from {schema}.key_state
                    where p_queue.fair and queue = p_queue.name and key = ''
                    order by changed_at desc limit 1
                ), '-infinity'), p_keyless
                where p_keyless <> '{}'
                offset 0
            ) as sources
        ) as jobs
        where (job).fits and ((job).id <= p_last_id) is not false
    )
    select coalesce(array_agg(address), '{}'),
           array_agg(address) filter (where p_queue.ordered and (round = 1 or key = '')),
           array_agg(key) filter (where p_queue.fair),
           array(
               select key from examined
               where exists (select from last) or jobs is null
                  -- The more keys there are, the fewer dead rows each has gathered.
                  or changed_at < v_now - (select 0.2 + count(*) / 2000.0 from keys) * interval '1 s'
                  -- The row must not stand behind the key's next job, nor hide it from its kind.
                  or p_queue.ordered and (first_odd is not null or cardinality(jobs) <= share)
           ),
           exists (select from certain) or exists (select from last),
           exists (select from ready where room <= 0),
           array[
               (select (priority, turn, id)::{schema}.place from ready limit 1),
               (select last::{schema}.place from last)
           ],
           array(select key from keys where kind = '')
    into rows, firsts, v_served, v_outdated, has_more, is_held_back, v_ends, v_mixed
    from (
        select key, address, round from placed
        where ((priority, round, turn, id) > (select * from certain)) is not true
        order by priority, round, turn, id limit v_most
    ) as chosen;

    first_key := v_ends[1];
    last_key := v_ends[2];
    if clock_timestamp() > v_now + 4 * {slow}
        + (10 * cardinality(v_mixed) + cardinality(rows)) * interval '0.01 ms'
    then
        crowded := v_mixed;
    end if;
    if v_served is not null or v_outdated <> '{}' then
        stale := array(
            select (
                key, null, null, null, null, v_now + max(rank) * interval '1 microsecond'
            )::{schema}.stale_key
            from (
                select * from unnest(v_served[:v_wanted]) with ordinality
                union all
                select unnest(v_outdated), null
            ) as keys (key, rank)
            group by key
        );
    end if;
end $$;

-- Chooses and locks the jobs to claim. `report` is for the worker.
create function {schema}.pick_by_key(
    p_queue {schema}.queue, p_request {schema}.claim_request, inout limits {schema}.limits,
    out rows tid[], out turns bigint[], out report jsonb
)
language plpgsql as $$
declare
    -- Read before the changes are.
    v_last_id constant bigint := pg_sequence_last_value('{schema}.job_id_seq');
    v_bookmark {schema}.bookmark := {schema}.catch_up_keys(p_queue, limits.bookmark);
    v_began constant timestamptz := clock_timestamp();
    v_keyless {schema}.candidate[] := '{}';
    v_examined record;
    v_locked record;
begin
    report := '{}';
    limits.bookmark := v_bookmark;
    if p_request.is_rescan or v_bookmark.has_keyless then
        v_keyless := {schema}.next_jobs(p_request, true, limits.allowed + {spare_candidates});
        v_bookmark.has_keyless := v_keyless <> '{}';
        report := {schema}.note_crowding(v_began, cardinality(v_keyless));
    end if;
    v_examined := {schema}.examine_keys(
        p_queue, p_request, limits,
        coalesce(
            case when not p_request.is_rescan then v_bookmark.first_key end,
            ({first_priority}, '-infinity', 0)::{schema}.place
        ),
        case when p_queue.ordered and v_bookmark.seen is not null then v_last_id end, v_keyless
    );
    v_bookmark.first_key := coalesce(v_examined.first_key, v_bookmark.first_key);
    v_locked := {schema}.lock_chosen(p_request, v_examined.rows, limits.allowed);
    if p_queue.ordered and v_examined.firsts <> v_examined.rows
       and v_locked.rows is distinct from v_examined.rows[:cardinality(v_locked.rows)] then
        -- It has passed over a job that is locked, so that job's followers must not be taken.
        v_locked := {schema}.lock_chosen(p_request, v_examined.firsts, limits.allowed);
    end if;
    rows := v_locked.rows;
    v_bookmark.is_idle := rows is null;
    limits.bookmark := v_bookmark;
    limits.stale := v_examined.stale;
    limits.last_key := v_examined.last_key;
    limits.crowded := v_examined.crowded;

    report := report || v_locked.report || jsonb_build_object(
        'held_back', v_examined.is_held_back,
        'more', (v_locked.report -> 'more')::boolean or v_examined.has_more
            or v_bookmark.seen is null or cardinality(v_keyless) > limits.allowed,
        -- The worker's cursor is for the jobs without a key.
        'position', case
            when v_keyless = '{}'
            then jsonb_build_array(p_request.after_priority, p_request.after_run_at, p_request.after_id)
            when not (v_keyless[cardinality(v_keyless)]).fits and not (v_keyless[1]).fits
                 or rows is null and not v_examined.has_more
            then {schema}.position_of(v_keyless[cardinality(v_keyless)], -1)
            else {schema}.position_of(v_keyless[1], -1)
        end
    );
    turns := case when p_queue.fair or p_queue.ordered then v_locked.ids end;
end $$;
