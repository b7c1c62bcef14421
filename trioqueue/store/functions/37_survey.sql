-- Jobs that a worker cannot take lie in the same index as those that it can, and there may be
-- millions. So the worker keeps a floor for each priority that has many: a place before which it has
-- nothing to take. Its claims start from there, and a survey keeps the floors true at each rescan.

-- A moment, with the last job id that had been given out by then.
create type {schema}.mark as (at timestamptz, id bigint);

create type {schema}.survey as (
    floors {schema}.place[],
    -- The queue heeded keys, so the floors are only for the jobs that have none.
    is_keyless boolean,
    -- Its own jobs below the floors that were running or due, and so may come back there.
    watched bigint[],
    -- Two recent moments. The older one has the margin that a statement needs to get its xid.
    older {schema}.mark,
    newer {schema}.mark,
    -- The transactions that were open, and for each a moment before it began, if one is known.
    open_xids xid8[],
    open_since {schema}.mark[]
);

-- Brings the marks up to date. Whatever has been committed since the last survey was written after
-- `since`, which is null if that could be at any time.
create function {schema}.track_transactions(inout survey {schema}.survey, out since {schema}.mark)
language plpgsql stable as $$
declare
    v_now constant {schema}.mark := (
        statement_timestamp(), coalesce(pg_sequence_last_value('{schema}.job_id_seq'), 0)
    );
    v_snapshot constant pg_snapshot := pg_current_snapshot();
    -- A snapshot does not list those that began after the last one to end.
    v_open constant xid8[] := array(
        select pg_snapshot_xip(v_snapshot)
        union all
        select generate_series(
            pg_snapshot_xmax(v_snapshot)::text::bigint, pg_current_xact_id()::text::bigint - 1
        )::text::xid8
    );
begin
    since := (
        select began from (
            select survey.older
            union all
            select survey.open_since[array_position(survey.open_xids, xid)]
            from unnest(survey.open_xids) as xid where xid <> all(v_open)
        ) as ended (began)
        order by (began).at nulls first limit 1
    );

    survey.open_since := array(
        select case when xid = any(survey.open_xids)
                    then survey.open_since[array_position(survey.open_xids, xid)]
                    else survey.older end
        from unnest(v_open) as xid
    );
    survey.open_xids := v_open;
    if (v_now.at < (survey.newer).at + {mark_every}) is not true then
        survey.older := coalesce(survey.newer, v_now);
        survey.newer := v_now;
    end if;
end $$;

-- The floors, each brought down to the first of the worker's jobs that has appeared below it. Such a
-- job is new, or has fallen due, or was being watched.
create function {schema}.lower_floors(
    p_request {schema}.claim_request, p_keyless boolean, p_survey {schema}.survey,
    p_since {schema}.mark
) returns {schema}.place[]
language plpgsql stable as $$
begin
    return array(
        with appeared as materialized (
            select distinct on (priority) priority, run_at, id - 1 as id from (
                -- In any state, since one that another worker has taken must come to be watched.
                (select queue, kind, key, priority, run_at, id from {schema}.job
                 where id > p_since.id offset 0)
                union all
                (select queue, kind, key, priority, run_at, id from {schema}.job
                 where id = any(p_survey.watched) and (state = 'available') is true offset 0)
                union all
                select due.* from unnest(p_survey.floors) as floor,
                lateral (
                    select queue, kind, key, priority, run_at, id from {schema}.job
                    where queue = p_request.queue and {is_ready} and priority = floor.priority
                      and run_at between p_since.at and floor.run_at and {is_surveyed}
                    order by run_at, id limit 1
                ) as due
            ) as job
            where queue = p_request.queue and {is_surveyed}
            order by priority, run_at, id
        )
        select least(floor, (
            select appeared::{schema}.place from appeared where priority = floor.priority
        ))
        from unnest(p_survey.floors) as floor
    );
end $$;

-- Sets or raises the floor of each priority whose first jobs are slow to pass. After 5 ms
-- it stops, with `is_done` false, so that the worker's other queues are not held up.
create function {schema}.raise_floors(
    p_request {schema}.claim_request, p_keyless boolean,
    inout floors {schema}.place[], out is_done boolean
)
language plpgsql stable as $$
declare
    v_stop_at constant timestamptz := clock_timestamp() + {longest_scan};
    v_priority integer := {first_priority};
    v_known {schema}.place;
    v_from {schema}.place;
    v_found {schema}.place;
    v_began timestamptz;
    v_is_ours boolean;
begin
    is_done := true;
    loop
        v_began := clock_timestamp();
        exit when v_began > v_stop_at;
        select * into v_known from unnest(floors) where priority > v_priority order by priority limit 1;
        select priority, run_at, id - 1, {is_surveyed}
        into v_from.priority, v_from.run_at, v_from.id, v_is_ours
        from {schema}.job
        where queue = p_request.queue and {is_ready} and priority > v_priority
          and priority <= coalesce(v_known.priority - 1, 2147483647)
        order by priority, run_at, id limit 1;
        if not found then
            v_from := v_known;
        end if;
        v_priority := v_from.priority;
        exit when v_priority is null;
        continue when v_is_ours;

        select priority, run_at, id - 1, kind = any(p_request.kinds)
        into v_found.priority, v_found.run_at, v_found.id, v_is_ours
        from {schema}.job
        where queue = p_request.queue and {is_ready} and priority = v_priority
          and (run_at, id) > (v_from.run_at, v_from.id) and (key is null) >= p_keyless
          and (kind = any(p_request.kinds) or clock_timestamp() > v_stop_at)
        order by run_at, id limit 1;
        if not found then
            v_found := (v_priority, statement_timestamp(), 0);
        end if;
        if v_is_ours is false or clock_timestamp() > v_began + {slow} then
            floors := array_remove(floors, v_from) || v_found;
            is_done := v_is_ours is not false;
        end if;
    end loop;
end $$;

-- `survey` is null once the worker has no need of floors. Stable, so that all its parts see one
-- snapshot: a job is then either seen waiting, or watched.
create function {schema}.survey_queue(
    p_request {schema}.claim_request, p_keyless boolean,
    out survey jsonb, out floors jsonb, out is_done boolean
)
language plpgsql stable as $$
declare
    v_tracked constant record := {schema}.track_transactions(
        jsonb_populate_record(null::{schema}.survey, p_request.survey)
    );
    v_survey {schema}.survey := v_tracked.survey;
    v_lowered {schema}.place[] := '{}';
    v_raised record;
begin
    if (v_tracked.since).at is not null and v_survey.is_keyless = p_keyless then
        v_lowered := {schema}.lower_floors(p_request, p_keyless, v_survey, v_tracked.since);
    end if;
    v_raised := {schema}.raise_floors(p_request, p_keyless, v_lowered);
    is_done := v_raised.is_done;
    if v_raised.floors = '{}' then
        return;
    end if;
    -- Behind a backup's snapshot this is slow, and only a floor that has moved needs it.
    if (v_lowered = v_survey.floors and v_raised.floors = v_lowered) is not true then
        v_survey.watched := array(
            select id from {schema}.job
            where queue = p_request.queue and {is_not_ready}
              and state = any('{scheduled,available,running,retryable}')
              and run_at <= statement_timestamp() and {is_surveyed}
        );
    end if;
    v_survey.floors := v_raised.floors;
    v_survey.is_keyless := p_keyless;
    survey := to_jsonb(v_survey);
    floors := to_jsonb(v_survey.floors);
end $$;

-- The next `p_most` jobs after the worker's cursor and above its floors. Once it has spent 5 ms on
-- passing jobs that do not fit, it gives those too.
create function {schema}.next_jobs(
    p_request {schema}.claim_request, p_keyless boolean, p_most integer
) returns {schema}.candidate[]
language plpgsql stable as $$
declare
    v_stop_at constant timestamptz := clock_timestamp() + {longest_scan};
    v_cursor constant {schema}.place := (
        p_request.after_priority, to_timestamp(p_request.after_run_at), p_request.after_id
    );
begin
    return array(
        select next from (
            select start, lead((start).priority - 1, 1, 2147483647) over (order by start) as until
            from (
                select v_cursor
                union all
                select greatest(floor, v_cursor)
                from jsonb_populate_recordset(null::{schema}.place, p_request.floors) as floor
                where floor.priority >= v_cursor.priority
            ) as starts (start)
        ) as stretch,
        lateral (
            select (ctid, priority, run_at, id, {fits})::{schema}.candidate from {schema}.job
            where queue = p_request.queue and {is_ready} and (key is null) >= p_keyless
              and (priority, run_at, id) > ((start).priority, (start).run_at, (start).id)
              and priority <= until and ({fits} or clock_timestamp() > v_stop_at)
            order by priority, run_at, id limit p_most
        ) as jobs (next)
        limit p_most
    );
end $$;
