-- Wakes the workers of a queue. NOTIFY serialises commits, so of the transactions that began
-- within the same 20 ms only one at a time sends it; workers look again soon after each wake-up.
create function {schema}.announce(queue text) returns void
language sql
begin atomic
    select pg_notify('{channel}', 'queue ' || queue)
    where pg_try_advisory_xact_lock(
        {schema}.lock_key('announce ' || queue) # (date_part('epoch', now()) * 50)::bigint
    );
end;

-- A run is some options and the args, joined by a record separator, of the jobs that share them.
-- Ids rise in the order of the input.
create function {schema}.insert_jobs(p_runs jsonb) returns text
language plpgsql as $$
declare
    v_ids text;
    v_queues text[];
    v_queue text;
begin
    with inserted as (
        insert into {schema}.job
            (kind, queue, priority, max_attempts, tags, metadata, key, run_at, state, args)
        select run.kind, run.queue, run.priority, run.max_attempts, run.tags, run.metadata, run.key,
               due.at,
               case when due.at > statement_timestamp() then 'scheduled'::{schema}.state
                    else 'available' end,
               string_to_table(run.args, chr(30))
        from jsonb_to_recordset(p_runs) as run (
            kind text, queue text, priority integer, max_attempts integer, tags text[],
            metadata text, key text, delay float8, run_at timestamptz, args text
        ),
        lateral (
            select coalesce(
                run.run_at, statement_timestamp() + {schema}.seconds(coalesce(run.delay, 0))
            )
        ) as due (at)
        returning id, queue
    )
    select '[' || string_agg(id::text, ',') || ']', array_agg(distinct queue)
    into v_ids, v_queues
    from inserted;

    foreach v_queue in array v_queues loop
        perform {schema}.announce(v_queue);
    end loop;
    return v_ids;
end $$;
