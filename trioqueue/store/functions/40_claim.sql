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
begin
    foreach v_state in array '{scheduled,retryable}'::{schema}.state[] loop
        for pass in 1..2 loop
            select run_at into v_first from {schema}.job
            where queue = p_queue and state = v_state and state <> 'available'
            order by run_at limit 1;
            exit when pass = 2 or v_first is null or v_first > statement_timestamp();

            update {schema}.job set state = 'available'
            where ctid = any(array(
                select ctid from {schema}.job
                where queue = p_queue and state = v_state and state <> 'available'
                  and run_at between v_first and statement_timestamp()
                order by run_at limit 5000
                for no key update skip locked
            ));
            -- What is left is locked, and would otherwise seem due at once, again and again.
            if not found then
                v_first := statement_timestamp() + interval '0.25 seconds';
                exit;
            end if;
        end loop;
        v_next := least(v_next, v_first);
    end loop;
    return v_next;
end $$;

-- Keeps as many of `p_rows` as their runners can take, and takes that off `capacities`.
create function {schema}.within_capacity(
    p_rows tid[], p_runners jsonb, out rows tid[], inout capacities jsonb
)
language plpgsql as $$
begin
    with placed as (
        select ctid as address, runner,
               (capacities -> runner)::integer
                   - row_number() over (partition by runner order by priority, run_at, id) as spare
        from {schema}.job, lateral (select p_runners ->> kind) as its (runner)
        where ctid = any(p_rows)
    )
    select array(select address from placed where runner is null or spare >= 0), capacities || (
        select coalesce(jsonb_object_agg(runner, spare), '{}') from (
            select runner, greatest(min(spare), 0) as spare from placed
            where runner is not null group by runner
        ) as runners
    )
    into rows, capacities;
end $$;

-- Chooses and locks the jobs to claim from one queue. `report` is for the worker.
create function {schema}.pick(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_wanted integer,
    out rows tid[], out report jsonb, inout capacities jsonb
)
language plpgsql as $$
declare
    v_by_key constant boolean :=
        p_queue.ordered or num_nonnulls(p_queue.key_limit, p_queue.key_rate) > 0;
    v_began constant timestamptz := clock_timestamp();
    v_chosen tid[];
    v_found integer;
    v_bytes bigint;
    v_more boolean;
begin
    report := '{}';
    if v_by_key then
        select * into v_chosen, report
        from {schema}.pick_by_key(p_queue, p_request, p_wanted);
    end if;

    -- Two statements, since setting up both halves of a union costs more than claiming one job.
    if v_by_key then
        select {within_bytes} into rows, v_found, v_bytes
        from (select *, sum(size) over (rows unbounded preceding) as total from (
            select ctid, {schema}.weight({args}, metadata, errors) as size from {schema}.job
            where ctid = any(v_chosen)
              and (state = 'available') is true and {is_takeable}
            order by priority, run_at, id
            for update skip locked
        ) as picked) as sized;
    else
        select {within_bytes} into rows, v_found, v_bytes
        from (select *, sum(size) over (rows unbounded preceding) as total from (
            select ctid, {schema}.weight({args}, metadata, errors) as size from {schema}.job
            where queue = p_request.queue and {is_ready} and {is_past_cursor}
              and {fits} and {is_takeable}
            order by priority, run_at, id
            limit p_wanted
            for update skip locked
        ) as picked) as sized;
    end if;
    if p_request.runners is not null and rows is not null then
        select * into rows, capacities
        from {schema}.within_capacity(rows, p_request.runners, capacities);
        rows := nullif(rows, '{}');
    end if;

    v_more := v_found > coalesce(cardinality(rows), 0)
        or v_found >= p_wanted
        or coalesce((report -> 'more')::boolean, false);
    if not v_more and v_by_key is not true and clock_timestamp() > v_began + interval '1 ms' then
        -- It has passed many rows that are dead, locked or of other kinds. The next need not.
        report := coalesce((
            select jsonb_build_object(
                'position', jsonb_build_array(priority, date_part('epoch', run_at), id)
            )
            from {schema}.job
            where queue = p_request.queue and {is_ready} and {is_past_cursor}
            order by priority desc, run_at desc, id desc limit 1
        ), '{}');
    end if;
    report := report
        || jsonb_build_object('more', v_more, 'job_bytes', v_bytes / greatest(v_found, 1));
end $$;

-- Claims from several queues, and gives a row for each: a report on the queue, and a column of
-- values for each field of its jobs, in running order. No row at all means that it was refused.
-- `p_capacities` says, by runner, how many jobs it can take over all the queues.
create function {schema}.claim_jobs(
    p_worker bigint, p_claim bigint, p_requests jsonb, p_capacities jsonb
) returns table (
    report text, ids bigint[], kinds text[], encoded_args text[], attempts integer[],
    most_attempts integer[], priorities integer[], run_times float8[], creation_times float8[],
    keys text[], all_details text[], message_ids bigint[], args_versions integer[]
)
language plpgsql {fixed_plans} as $$
declare
    v_request {schema}.claim_request;
    v_queue {schema}.queue;
    v_rated boolean;
    v_limited boolean;
    v_allowed integer;
    v_rows tid[];
    v_report jsonb;
    v_next_due timestamptz;
    v_unpromoted boolean;
    v_has_others boolean;
    v_is_awaited boolean;
    v_shared jsonb;
    v_picked record;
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
        v_limited := v_rated or v_queue.ordered is true
            or num_nonnulls(v_queue.global_limit, v_queue.key_limit) > 0;
        v_rows := null; v_report := '{}'; v_next_due := null; v_unpromoted := false;

        if v_queue.paused is not true then
            -- One look spares most claims two: for delayed jobs and for retries.
            v_has_others := exists (
                select from {schema}.job
                where queue = v_request.queue and {is_not_ready}
                  and state = any('{scheduled,retryable}')
            );
            if v_has_others then
                v_next_due := {schema}.promote(v_request.queue);
            end if;
            v_unpromoted := (v_next_due <= statement_timestamp()) is true;
            v_request.wanted :=
                least(v_request.wanted, (p_capacities -> v_request.sole_runner)::integer);
            v_allowed := v_request.wanted;
            if v_limited then
                v_allowed := {schema}.allowance(v_queue, v_request);
            end if;

            if v_allowed is null then
                v_next_due := clock_timestamp() + {schema}.seconds(0.002 + 0.004 * random());
            elsif v_allowed = 0 then
                v_report := '{"more": true}';
            else
                v_picked := {schema}.pick(v_queue, v_request, v_allowed, p_capacities);
                v_rows := v_picked.rows; v_report := v_picked.report;
                p_capacities := v_picked.capacities;
            end if;
            if v_allowed < least(v_request.free, v_request.wanted)
               and coalesce(cardinality(v_rows), 0) >= v_allowed then
                v_report := v_report || '{"more": false, "held_back": true}';
            end if;
            if v_rated and v_rows is not null then
                perform {schema}.reserve_starts(v_queue, v_request, p_claim, v_rows);
            end if;
            if v_rated and v_report -> 'held_back' = 'true' then
                select least(v_next_due, min(expires_at)) into v_next_due
                from {schema}.rate_use where queue = v_request.queue;
            end if;
        end if;

        report := v_shared || v_report || jsonb_build_object(
            'due_in', date_part('epoch', v_next_due - clock_timestamp()),
            'limited', v_limited, 'rated', v_rated, 'unpromoted', v_unpromoted,
            'missed_turn', v_allowed is null and v_queue.paused is not true,
            'forbids_prefetch', v_rated or v_queue.global_limit is not null
        );
        if v_rows is null then
            return next;
            continue;
        end if;
        return query
        with claimed as (
            update {schema}.job
            set state = 'running', worker_id = p_worker, claim = p_claim,
                attempt = attempt + 1,
                -- A job can be committed while this statement is under way.
                started_at = greatest(statement_timestamp(), created_at),
                unique_key = case when unique_running then unique_key end
            where ctid = any(v_rows)
              -- Asked again, or a job that was inserted just after a pause could be taken.
              and not exists (select from {schema}.queue where name = v_request.queue and paused)
            returning {attempt_fields}
        )
        select report, array_agg(id), array_agg(kind), array_agg(args), array_agg(attempt),
               array_agg(max_attempts), array_agg(priority), array_agg(run_at),
               array_agg(created_at), array_agg(key), array_agg(details),
               array_agg(message_id), array_agg(args_version)
        from (select * from claimed order by priority, run_at, id) as in_order;
    end loop;
end $$;
