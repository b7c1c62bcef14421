-- The fields that most jobs leave empty, as one value.
create function {schema}.details(
    crashes smallint, interruptions integer, tags text[], metadata text, errors jsonb,
    args_hints text
) returns text
language sql stable
return case
    when crashes > 0 or interruptions > 0 or num_nonnulls(tags, metadata, errors, args_hints) > 0
    then jsonb_strip_nulls(jsonb_build_object(
        'crashes', crashes, 'interruptions', interruptions,
        'tags', tags, 'metadata', metadata, 'errors', errors, 'args_hints', args_hints
    ))::text
end;

create function {schema}.weight(args text, metadata text, errors jsonb) returns integer
language sql stable
return octet_length(args) + coalesce(octet_length(metadata), 0)
    + coalesce(pg_column_size(errors), 0);

-- Makes a queue's due jobs available. Returns the time at which the next one is due.
create function {schema}.promote(p_queue text) returns timestamptz
language plpgsql as $$
declare
    v_state {schema}.state;
    v_first timestamptz;
    v_next timestamptz;
    v_keyed tid[];
    v_promoted integer;
begin
    foreach v_state in array '{scheduled,retryable}'::{schema}.state[] loop
        for pass in 1..2 loop
            select run_at into v_first from {schema}.job
            where queue = p_queue and state = v_state and state <> 'available'
            order by run_at limit 1;
            exit when pass = 2 or v_first is null or v_first > statement_timestamp();

            with promoted as (
                update {schema}.job set state = 'available'
                where ctid = any(array(
                    select ctid from {schema}.job
                    where queue = p_queue and state = v_state and state <> 'available'
                      and run_at between v_first and statement_timestamp()
                    order by run_at limit 5000
                    for no key update skip locked
                ))
                returning ctid, key
            )
            select count(*), array_agg(ctid) filter (where key is not null)
            into v_promoted, v_keyed from promoted;
            if v_keyed is not null then
                perform {schema}.note_keys(v_keyed);
            end if;
            -- What is left is locked, and would otherwise seem due at once, again and again.
            if v_promoted = 0 then
                v_first := statement_timestamp() + interval '0.25 seconds';
                exit;
            end if;
        end loop;
        v_next := least(v_next, v_first);
    end loop;
    return v_next;
end $$;

-- Keeps `p_rows` up to the first that its runner cannot take, so that none overtakes another, and
-- takes them off `capacities`.
create function {schema}.within_capacity(
    p_rows tid[], p_runners jsonb, out rows tid[], inout capacities jsonb
)
language plpgsql as $$
begin
    with placed as (
        select rank, runner,
               (capacities -> runner)::integer
                   - row_number() over (partition by runner order by rank) as spare
        from unnest(p_rows) with ordinality as given (address, rank),
        lateral (select p_runners ->> kind from {schema}.job where ctid = address offset 0)
            as its (runner)
    )
    select p_rows[:kept], capacities || (
        select coalesce(jsonb_object_agg(runner, spare), '{}') from (
            select runner, min(spare) as spare from placed
            where runner is not null and rank <= kept group by runner
        ) as runners
    )
    into rows, capacities
    from (select coalesce(min(rank) - 1, cardinality(p_rows)) from placed where spare < 0)
        as first (kept);
end $$;

create function {schema}.position_of(job {schema}.candidate, id_offset integer) returns jsonb
language sql stable
return jsonb_build_array((job).priority, date_part('epoch', (job).run_at), (job).id + id_offset);

-- For the report on a scan that began then and found so many jobs: whether it passed many others.
create function {schema}.note_crowding(began timestamptz, found integer) returns jsonb
language sql
return case when clock_timestamp() > began + 4 * {slow} + found * interval '0.01 ms'
            then '{"is_crowded": true}'::jsonb else '{}' end;

-- Locks the first `p_wanted` of these jobs that it can. `report` is for the worker.
create function {schema}.lock_chosen(
    p_request {schema}.claim_request, p_chosen tid[], p_wanted integer,
    out rows tid[], out ids bigint[], out report jsonb
)
language plpgsql as $$
begin
    select array_agg(ctid) filter (where {is_within_bytes}), array_agg(id), jsonb_build_object(
        'more', count(*) >= p_wanted or count(*) filter (where not {is_within_bytes}) > 0,
        'job_bytes', coalesce(max(total) / count(*), 0)
    )
    into rows, ids, report
    from (select *, sum(size) over (rows unbounded preceding) as total from (
        select job.* from unnest(p_chosen) as address,
        lateral (
            select ctid, id, {schema}.weight({args}, metadata, errors) as size from {schema}.job
            where ctid = address and (state = 'available') is true and {is_takeable}
            for update skip locked
        ) as job
        where {is_not_paused}
        limit p_wanted
    ) as picked) as sized;
end $$;

-- Chooses and locks the jobs to claim from a queue that ignores keys.
create function {schema}.pick(
    p_request {schema}.claim_request, p_wanted integer, out rows tid[], out report jsonb
)
language plpgsql as $$
declare
    v_began constant timestamptz := clock_timestamp();
    v_next {schema}.candidate[];
    v_found integer;
    v_bytes bigint;
    v_more boolean;
begin
    if p_request.survey is null and p_request.floors is null then
        select array_agg(ctid) filter (where {is_within_bytes}), count(*), coalesce(max(total), 0)
        into rows, v_found, v_bytes
        from (select *, sum(size) over (rows unbounded preceding) as total from (
            select ctid, {schema}.weight({args}, metadata, errors) as size from {schema}.job
            where queue = p_request.queue and {is_ready} and {is_past_cursor}
              and {fits} and {is_takeable} and {is_not_paused}
            order by priority, run_at, id
            limit p_wanted
            for update skip locked
        ) as picked) as sized;
        v_more := v_found >= p_wanted or v_found > coalesce(cardinality(rows), 0);
        report := jsonb_build_object('more', v_more, 'job_bytes', v_bytes / greatest(v_found, 1));
        if clock_timestamp() < v_began + 2 * {slow} then
            return;
        end if;
        report := report || {schema}.note_crowding(v_began, v_found);
    else
        v_next := {schema}.next_jobs(p_request, false, p_wanted + {spare_candidates});
        select locked.rows, locked.report into rows, report from {schema}.lock_chosen(
            p_request, array(select address from unnest(v_next) where fits), p_wanted
        ) as locked;
        v_more := report -> 'more';
        if not v_more and cardinality(v_next) = p_wanted + {spare_candidates} then
            report := report || jsonb_build_object(
                'more', true, 'is_crowded', true, 'is_searching', rows is null,
                'position', {schema}.position_of(v_next[cardinality(v_next)], 0)
            );
            return;
        end if;
    end if;

    if not v_more and (p_request.floors is not null or clock_timestamp() > v_began + 2 * {slow}) then
        -- It has passed many rows that are dead, locked or of other kinds. The next need not.
        report := report || jsonb_strip_nulls(jsonb_build_object('position', (
            select {schema}.position_of({candidate}, 0) from {schema}.job
            where queue = p_request.queue and {is_ready} and {is_past_cursor}
            order by priority desc, run_at desc, id desc limit 1
        )));
    end if;
end $$;

-- Claims from several queues, and gives a row for each: a report on the queue, and a column of
-- values for each field of its jobs, by priority and age. `turns` has their ids in running order, if
-- that may be another. No row at all means that it was refused.
-- `p_capacities` says, by runner, how many jobs it can take over all the queues.
create function {schema}.claim_jobs(
    p_worker bigint, p_claim bigint, p_requests jsonb, p_capacities jsonb
) returns table (
    report text, turns bigint[], ids bigint[], kinds text[], encoded_args text[], attempts integer[],
    most_attempts integer[], priorities integer[], run_times float8[], creation_times float8[],
    keys text[], all_details text[], message_ids bigint[], args_versions integer[]
)
language plpgsql {fixed_plans} as $$
declare
    v_request {schema}.claim_request;
    v_queue {schema}.queue;
    v_rated boolean;
    v_by_key boolean;
    v_limited boolean;
    v_limits {schema}.limits;
    v_allowed integer;
    v_rows tid[];
    v_report jsonb;
    v_next_due timestamptz;
    v_is_awaited boolean;
    v_shared jsonb;
    -- One for each function, since a record's fields keep the types that they were first used with.
    v_surveyed record;
    v_picked record;
    v_keyed record;
    v_kept record;
    v_ignored text;
begin
    -- Held to the commit, so that nobody voids this claim or retires this worker in the meantime.
    -- Here and below, an assignment is far cheaper than a query.
    v_ignored := concat(
        pg_advisory_xact_lock_shared({schema}.lock_key('worker ' || p_worker)),
        pg_advisory_xact_lock({schema}.lock_key('claim ' || p_worker || ' ' || p_claim))
    );
    select {is_any_waiting} into v_is_awaited from {schema}.worker
    where id = p_worker and not lost and void_through < p_claim;
    if not found then
        return;
    end if;
    v_shared := jsonb_build_object(
        'now', date_part('epoch', statement_timestamp()),
        'unannounced', coalesce(pg_sequence_last_value('{schema}.unannounced'), 0),
        'awaited', v_is_awaited or {schema}.is_awaited()
    );

    for place in 0 .. jsonb_array_length(p_requests) - 1 loop
        v_request := jsonb_populate_record(null::{schema}.claim_request, p_requests -> place);
        v_request.worker := p_worker;
        select * into v_queue from {schema}.queue where name = v_request.queue;
        v_rated := num_nonnulls(v_queue.rate, v_queue.key_rate) > 0;
        v_by_key := {schema}.heeds_keys(v_queue) is true;
        v_limited := v_rated or v_by_key or v_queue.global_limit is not null;
        v_rows := null; v_allowed := null; v_next_due := null; turns := null;
        v_report := v_shared;

        if v_queue.paused is not true then
            -- With `state = any(...)`, the planner may filter, and so read all running jobs.
            if exists (
                select from {schema}.job where queue = v_request.queue and state = 'scheduled'
                union all
                select from {schema}.job where queue = v_request.queue and state = 'retryable'
            ) then
                v_next_due := {schema}.promote(v_request.queue);
                v_report := v_report || jsonb_build_object(
                    'due_in', date_part('epoch', v_next_due - clock_timestamp()),
                    'unpromoted', (v_next_due <= statement_timestamp()) is true
                );
            end if;
            v_request.wanted :=
                least(v_request.wanted, (p_capacities -> v_request.sole_runner)::integer);
            v_allowed := v_request.wanted;
        end if;
        if v_limited then
            v_report := v_report || jsonb_build_object(
                'limited', true, 'rated', v_rated, 'ordered', v_queue.ordered,
                'forbids_prefetch', v_rated or v_queue.global_limit is not null
            );
            if v_allowed is not null then
                v_limits := {schema}.read_limits(v_queue, v_request, p_claim);
                v_allowed := v_limits.allowed;
                if v_allowed is null then
                    v_report := v_report
                        || jsonb_build_object('missed_turn', true, 'due_in', 0.002 + 0.004 * random());
                end if;
            end if;
        end if;

        if v_allowed = 0 then
            v_report := v_report || '{"more": true}';
        elsif v_allowed > 0 then
            -- A survey would have to watch every job that has yet to be promoted.
            if v_request.survey is not null and (v_next_due <= statement_timestamp()) is not true then
                v_surveyed := {schema}.survey_queue(v_request, v_by_key);
                v_request.floors := v_surveyed.floors;
                v_request.is_rescan := v_surveyed.is_done;
                v_report := v_report || jsonb_build_object('surveyed', to_jsonb(v_surveyed));
            end if;
            if v_request.is_rescan then
                v_request.after_priority := {first_priority};
            end if;
            if v_by_key then
                v_keyed := {schema}.pick_by_key(v_queue, v_request, v_limits);
                v_limits := v_keyed.limits; v_rows := v_keyed.rows; turns := v_keyed.turns;
                v_report := v_report || v_keyed.report;
            else
                v_picked := {schema}.pick(v_request, v_allowed);
                v_rows := v_picked.rows; v_report := v_report || v_picked.report;
            end if;
        end if;
        if v_request.runners is not null and v_rows is not null then
            v_kept := {schema}.within_capacity(v_rows, v_request.runners, p_capacities);
            if cardinality(v_kept.rows) < cardinality(v_rows) then
                v_report := v_report || '{"more": true}';
            end if;
            v_rows := v_kept.rows; p_capacities := v_kept.capacities;
        end if;

        ids := null; kinds := null; encoded_args := null; attempts := null; most_attempts := null;
        priorities := null; run_times := null; creation_times := null; keys := null;
        all_details := null; message_ids := null; args_versions := null;
        if v_rows is not null then
            with claimed as (
                update {schema}.job
                set state = 'running', worker_id = p_worker, claim = p_claim,
                    attempt = attempt + 1,
                    -- A job can be committed while this statement is under way.
                    started_at = greatest(statement_timestamp(), created_at),
                    unique_key = case when unique_running then unique_key end
                where ctid = any(v_rows)
                returning {attempt_fields}
            )
            select array_agg(id), array_agg(kind), array_agg(args), array_agg(attempt),
                   array_agg(max_attempts), array_agg(priority), array_agg(run_at),
                   array_agg(created_at), array_agg(key), array_agg(details),
                   array_agg(message_id), array_agg(args_version)
            into ids, kinds, encoded_args, attempts, most_attempts, priorities, run_times,
                 creation_times, keys, all_details, message_ids, args_versions
            from (select * from claimed order by priority, run_at, id) as in_order;
        end if;
        if v_limited and v_allowed is not null then
            v_report := {schema}.use_limits(v_queue, v_request, p_claim, v_limits, ids, keys, v_report);
        end if;
        report := v_report;
        return next;
    end loop;
end $$;
