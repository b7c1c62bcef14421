create type {schema}.claim_request as (
    queue text,
    kinds text[],
    wanted integer,
    -- Where the last claim stopped; starting there skips the dead index entries before it.
    after_priority integer,
    after_run_at float8,
    after_id bigint
);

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

-- Claims from several queues. Each queue's jobs come in running order, followed by a row with no
-- id whose `details` describe the queue. No rows at all means that the claim was refused.
create function {schema}.claim_jobs(
    p_worker bigint, p_claim bigint, p_requests jsonb, p_take_suspect boolean
) returns table (
    id bigint, kind text, args text, attempt integer, max_attempts integer, priority integer,
    run_at float8, created_at float8, key text, details text
)
language plpgsql {fixed_plans} as $$
#variable_conflict use_column
declare
    v_request {schema}.claim_request;
    v_rows tid[];
    v_found integer;
    v_bytes bigint;
    v_suspect tid;
    v_suspect_id bigint;
    v_next_due timestamptz;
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
        v_rows := null; v_found := 0; v_bytes := 0;
        v_suspect := null; v_suspect_id := null; v_next_due := null;

        if not exists (select from {schema}.queue where name = v_request.queue and paused) then
            v_next_due := {schema}.promote(v_request.queue);

            if p_take_suspect then
                select ctid, id into v_suspect, v_suspect_id from {schema}.job
                where queue = v_request.queue and state = 'available' and crashes >= 3
                  and kind = any(v_request.kinds)
                order by run_at limit 1
                for update skip locked;
                p_take_suspect := not found;
            end if;

            select array_agg(ctid) filter (where total - size < 16 * 1024 * 1024),
                   count(*), coalesce(max(total), 0)
            into v_rows, v_found, v_bytes
            from (
                select ctid, size, sum(size) over (rows unbounded preceding) as total
                from (
                    select ctid,
                           octet_length(args) + coalesce(octet_length(metadata), 0)
                               + coalesce(pg_column_size(errors), 0) as size
                    from {schema}.job
                    where queue = v_request.queue and state = 'available' and crashes < 3
                      and kind = any(v_request.kinds)
                      and (priority, run_at, id) > (
                          v_request.after_priority,
                          to_timestamp(v_request.after_run_at),
                          v_request.after_id
                      )
                    order by priority, run_at, id
                    limit v_request.wanted - (v_suspect is not null)::integer
                    for update skip locked
                ) as picked
            ) as sized;
        end if;

        if v_rows is not null or v_suspect is not null then
            return query
            with claimed as (
                update {schema}.job
                set state = 'running', worker_id = p_worker, claim = p_claim,
                    attempt = attempt + 1, started_at = statement_timestamp()
                where ctid = any(v_rows || v_suspect)
                returning id, kind, args, attempt, max_attempts, priority, run_at, created_at, key,
                          {schema}.details(crashes, interruptions, tags, metadata, errors)
            )
            select id, kind collate "default", args, attempt, max_attempts, priority,
                   date_part('epoch', run_at), date_part('epoch', created_at),
                   key collate "default", details
            from claimed
            order by claimed.priority, claimed.run_at, claimed.id;
        end if;

        id := null;
        details := json_build_object(
            'now', date_part('epoch', statement_timestamp()),
            'more', v_found + (v_suspect is not null)::integer >= v_request.wanted
                        or v_found > coalesce(cardinality(v_rows), 0),
            'due_in', date_part('epoch', v_next_due - clock_timestamp()),
            'job_bytes', v_bytes / greatest(v_found, 1),
            'suspect', v_suspect_id
        );
        return next;
    end loop;
end $$;
