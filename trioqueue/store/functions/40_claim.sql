-- The fields that most jobs leave empty, as one value.
create function {schema}.details(
    crashes smallint, interruptions integer, tags text[], metadata text, errors jsonb
) returns text
language sql stable
return case when crashes > 0 or interruptions > 0 or num_nonnulls(tags, metadata, errors) > 0
    then jsonb_strip_nulls(jsonb_build_object(
        'crashes', crashes, 'interruptions', interruptions,
        'tags', tags, 'metadata', metadata, 'errors', errors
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

-- Chooses and locks the jobs to claim from one queue. `report` is for the worker.
create function {schema}.pick(
    p_queue {schema}.queue, p_request {schema}.claim_request, p_wanted integer,
    p_take_suspect boolean, out rows tid[], out report jsonb
)
language plpgsql as $$
declare
    v_by_key constant boolean :=
        p_queue.ordered or num_nonnulls(p_queue.key_limit, p_queue.key_rate) > 0;
    v_chosen tid[];
    v_found integer;
    v_bytes bigint;
    v_threads integer;
    v_suspect tid;
    v_suspect_id bigint;
    v_more boolean;
begin
    if p_take_suspect then
        select ctid, id into v_suspect, v_suspect_id from {schema}.job
        where queue = p_request.queue and state = 'available' and crashes >= 3
          and kind = any(p_request.kinds)
        -- The oldest one's key may be held up for long.
        order by case when v_by_key then random() end, run_at limit 1
        for update skip locked;
    end if;
    report := '{}';
    if v_by_key then
        select * into v_chosen, report
        from {schema}.pick_by_key(p_queue, p_request, p_wanted, v_suspect);
        if not v_suspect = any(v_chosen) then
            v_suspect := null; v_suspect_id := null;
        end if;
    end if;

    select array_agg(ctid) filter (
               where total - size < 8 * 1024 * 1024 and threads <= p_request.threads
           ),
           count(*), coalesce(max(total), 0), least(coalesce(max(threads), 0), p_request.threads)
    into rows, v_found, v_bytes, v_threads
    from (
        select ctid, size, sum(size) over so_far as total,
               count(*) filter (where kind = any(p_request.thread_kinds)) over so_far as threads
        from (
            select * from (
                select ctid, kind, {schema}.weight({args}, metadata, errors) as size
                from {schema}.job
                where v_by_key is not true
                  and queue = p_request.queue and state = 'available' and crashes < 3
                  and kind = any(p_request.kinds)
                  and (priority, run_at, id) > (
                      p_request.after_priority,
                      to_timestamp(p_request.after_run_at),
                      p_request.after_id
                  )
                  and {is_takeable}
                order by priority, run_at, id
                limit p_wanted - (v_suspect is not null)::integer
                for update skip locked
            ) as in_order
            union all
            select * from (
                select ctid, kind, {schema}.weight({args}, metadata, errors)
                from {schema}.job
                where v_by_key and ctid = any(array_remove(v_chosen, v_suspect))
                  and (state = 'available') is true and {is_takeable}
                order by priority, run_at, id
                for update skip locked
            ) as by_key
        ) as picked
        window so_far as (rows unbounded preceding)
    ) as sized;

    v_more := v_found > coalesce(cardinality(rows), 0)
        or v_found + (v_suspect is not null)::integer >= p_wanted
        or coalesce((report -> 'more')::boolean, false);
    if not v_more and v_by_key is not true then
        -- Whatever is left is of other kinds, or locked: the next claim need not pass it again.
        report := coalesce((
            select jsonb_build_object(
                'position', jsonb_build_array(priority, date_part('epoch', run_at), id)
            )
            from {schema}.job
            where queue = p_request.queue and state = 'available' and crashes < 3
              and (priority, run_at, id) > (
                  p_request.after_priority, to_timestamp(p_request.after_run_at), p_request.after_id
              )
            order by priority desc, run_at desc, id desc limit 1
        ), '{}');
    end if;
    if v_suspect is not null then
        rows := rows || v_suspect;
    end if;
    report := report || jsonb_build_object(
        'more', v_more, 'job_bytes', v_bytes / greatest(v_found, 1), 'suspect', v_suspect_id,
        'threads', v_threads
    );
end $$;

-- Claims from several queues. Each queue's jobs come in running order, followed by a row with no
-- id whose `details` describe the queue. No rows at all means that the claim was refused.
create function {schema}.claim_jobs(
    p_worker bigint, p_claim bigint, p_requests jsonb, p_take_suspect boolean
) returns table (
    id bigint, kind text, args text, attempt integer, max_attempts integer, priority integer,
    run_at float8, created_at float8, key text, details text, message_id bigint
)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_request {schema}.claim_request;
    v_queue {schema}.queue;
    v_rated boolean;
    v_limited boolean;
    v_allowed integer;
    v_threads_taken integer := 0;
    v_rows tid[];
    v_report jsonb;
    v_next_due timestamptz;
    v_unpromoted boolean;
begin
    -- Held to the commit, so that nobody writes this claim or this worker off in the meantime.
    perform pg_advisory_xact_lock_shared({schema}.lock_key('worker ' || p_worker)),
            pg_advisory_xact_lock({schema}.lock_key('claim ' || p_worker || ' ' || p_claim));
    perform from {schema}.worker where id = p_worker and not lost and void_through < p_claim;
    if not found then
        return;
    end if;

    for v_request in
        select * from jsonb_populate_recordset(null::{schema}.claim_request, p_requests)
    loop
        select * into v_queue from {schema}.queue where name = v_request.queue;
        v_rated := num_nonnulls(v_queue.rate, v_queue.key_rate) > 0;
        v_limited := v_rated or v_queue.ordered is true
            or num_nonnulls(v_queue.global_limit, v_queue.key_limit) > 0;
        v_rows := null; v_report := '{}'; v_next_due := null; v_unpromoted := false;

        if v_queue.paused is not true then
            v_next_due := {schema}.promote(v_request.queue);
            v_unpromoted := (v_next_due <= statement_timestamp()) is true;
            v_request.threads := v_request.threads - v_threads_taken;
            if v_request.kinds = v_request.thread_kinds then
                v_request.wanted := least(v_request.wanted, v_request.threads);
            end if;
            v_allowed := v_request.wanted;
            if v_limited then
                v_allowed := {schema}.allowance(v_queue, v_request, p_worker);
            end if;

            if v_allowed is null then
                v_next_due := clock_timestamp() + {schema}.seconds(0.002 + 0.004 * random());
            elsif v_allowed = 0 then
                v_report := '{"more": true}';
            else
                select * into v_rows, v_report
                from {schema}.pick(v_queue, v_request, v_allowed, p_take_suspect);
                p_take_suspect := p_take_suspect and v_report -> 'suspect' = 'null';
                v_threads_taken := v_threads_taken + (v_report -> 'threads')::integer;
                -- Asked again, or a job that was inserted just after a pause could be taken.
                if v_rows is not null
                   and exists (select from {schema}.queue where name = v_request.queue and paused)
                then
                    v_rows := null; v_report := '{}';
                end if;
            end if;
            if v_allowed < least(v_request.free, v_request.wanted)
               and coalesce(cardinality(v_rows), 0) >= v_allowed then
                v_report := v_report || '{"more": false, "held_back": true}';
            end if;
            if v_rated and v_rows is not null then
                perform {schema}.book_starts(v_queue, p_worker, p_claim, v_rows);
            end if;
            if v_rated and v_report -> 'held_back' = 'true' then
                select least(v_next_due, min(expires_at)) into v_next_due
                from {schema}.rate_use where queue = v_request.queue;
            end if;
        end if;

        if v_rows is not null then
            return query
            with claimed as (
                update {schema}.job
                set state = 'running', worker_id = p_worker, claim = p_claim,
                    attempt = attempt + 1, started_at = statement_timestamp(),
                    unique_key = case when unique_running then unique_key end
                where ctid = any(v_rows)
                returning id, kind, args, attempt, max_attempts, priority, run_at, created_at, key,
                          {schema}.details(crashes, interruptions, tags, metadata, errors) as details,
                          message_id
            )
            select id, kind collate "default", {args}, attempt, max_attempts, priority,
                   date_part('epoch', run_at), date_part('epoch', created_at),
                   key collate "default", details, message_id
            from claimed
            order by claimed.priority, claimed.run_at, claimed.id;
        end if;

        id := null;
        details := v_report || jsonb_build_object(
            'now', date_part('epoch', statement_timestamp()),
            'due_in', date_part('epoch', v_next_due - clock_timestamp()),
            'limited', v_limited, 'rated', v_rated, 'unpromoted', v_unpromoted,
            'missed_turn', v_allowed is null and v_queue.paused is not true,
            'never_ahead', v_rated or v_queue.global_limit is not null
        );
        return next;
    end loop;
end $$;
