-- Wakes the workers of a queue. NOTIFY serialises commits, so of the transactions that began
-- within the same 20 ms only one at a time sends it; workers look again soon after each wake-up.
-- The server's table of locks is small, so a transaction counts its own, and after 32 does without.
-- One expression, so that callers inline it. It gives an empty text, or null.
create function {schema}.announce(queue text) returns text
language sql
return case when case
    when length(current_setting('trioqueue.locks', true)) >= 32 then true
    when pg_try_advisory_xact_lock(
        {schema}.lock_key('announce ' || queue) # (date_part('epoch', now()) * 50)::bigint
    ) then set_config(
        'trioqueue.locks', concat(current_setting('trioqueue.locks', true), '.'), true
    ) is not null
end then pg_notify('{channel}', 'queue ' || queue)::text end;

create function {schema}.waiting_state(run_at timestamptz) returns {schema}.state
language sql stable parallel safe
return case when run_at > statement_timestamp() then 'scheduled'::{schema}.state
            else 'available' end;

create function {schema}.due_at(run_at timestamptz, delay float8) returns timestamptz
language sql stable parallel safe
return coalesce(run_at, statement_timestamp() + {schema}.seconds(coalesce(delay, 0)));

create function {schema}.set_aside(p_id bigint, p_args text) returns text
language plpgsql as $$
begin
    insert into {schema}.large_args values (p_id, p_args) on conflict do nothing;
    return null;
end $$;

-- What goes into a new job's `args`.
create function {schema}.keep_args(id bigint, args text) returns text
language sql
return case when octet_length(args) > 1000 then {schema}.set_aside(id, args) else args end;

-- Some options and the jobs that share them: their args, joined by a record separator, and keys.
create type {schema}.run as (
    kind text, queue text, priority integer, max_attempts integer, tags text[], metadata text,
    delay float8, run_at timestamptz, unique_period float8, unique_running boolean,
    after bigint[], args text, keys text[], unique_keys text
);

-- One row for each job of some runs, in the order of the input.
create function {schema}.expand(p_runs jsonb) returns table (
    kind text, queue text, priority integer, max_attempts integer, tags text[], metadata text,
    run_at timestamptz, state {schema}.state, unique_period float8, unique_running boolean,
    after bigint[], args text, key text, unique_key text
)
language sql stable as $$
    select kind, queue, priority, max_attempts, tags, metadata, due_at, state,
           unique_period, unique_running, after,
           unnest(string_to_array(args, chr(30))), unnest(keys),
           unnest(string_to_array(unique_keys, ',', ''))
    from (
        select *, {schema}.due_at(run_at, delay) as due_at,
               {schema}.waiting_state({schema}.due_at(run_at, delay)) as state
        from jsonb_populate_recordset(null::{schema}.run, p_runs)
        offset 0  -- once for each run, not for each job
    ) as runs
$$;

create function {schema}.announce_runs(p_runs jsonb) returns void
language plpgsql as $$
begin
    perform {schema}.announce(queue)
    from (select distinct queue from jsonb_to_recordset(p_runs) as run (queue text)) as queues;
end $$;

-- For jobs that are neither unique nor dependent. Returns their ids, rising, as JSON.
create function {schema}.insert_jobs(p_runs jsonb) returns text
language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    v_ids text;
begin
    with inserted as (
        insert into {schema}.job
            (id, kind, queue, priority, max_attempts, tags, metadata, key, run_at, state, args)
        select id, kind, queue, priority, max_attempts, tags, metadata, key, run_at, state,
               {schema}.keep_args(id, args)
        from (select nextval('{schema}.job_id_seq') as id, * from {schema}.expand(p_runs)) as new
        returning id
    )
    select '[' || string_agg(id::text, ',') || ']' into v_ids from inserted;
    perform {schema}.announce_runs(p_runs);
    return v_ids;
end $$;

-- The same for one job, in half the time: setting up a query over sets costs more than one row.
create function {schema}.insert_one(p_runs jsonb) returns text
language plpgsql as $$
declare
    v {schema}.run := jsonb_populate_record(null::{schema}.run, p_runs -> 0);
    v_id constant bigint := nextval('{schema}.job_id_seq');
begin
    v.run_at := {schema}.due_at(v.run_at, v.delay);
    v.args := {schema}.keep_args(v_id, v.args);
    insert into {schema}.job
        (id, kind, queue, priority, max_attempts, tags, metadata, key, run_at, state, args)
    values (v_id, v.kind, v.queue, v.priority, v.max_attempts, v.tags, v.metadata, v.keys[1],
            v.run_at, {schema}.waiting_state(v.run_at), v.args);
    return concat('[', v_id, ']', {schema}.announce(v.queue));
end $$;

-- The same for the commonest job of all: due now, with small args and no further options.
create function {schema}.insert_plain(
    p_kind text, p_queue text, p_priority text, p_max_attempts text, p_args text
) returns text
language plpgsql as $$
declare
    v_id bigint;
begin
    insert into {schema}.job (kind, queue, priority, max_attempts, run_at, state, args)
    values (p_kind, p_queue, p_priority::integer, p_max_attempts::integer, statement_timestamp(),
            'available', p_args)
    returning id into v_id;
    return concat('[', v_id, ']', {schema}.announce(p_queue));
end $$;

create function {schema}.new_ids(p_count integer) returns bigint[]
language sql
return array(select nextval('{schema}.job_id_seq') from generate_series(1, p_count));

-- The job that holds a unique key. Unless it is running, it is locked, and so cannot start before
-- the caller's transaction ends. Null means that it has just started or ended.
create function {schema}.hold_twin(p_key uuid, p_in_window boolean) returns bigint
language plpgsql as $$
declare
    v_id bigint;
begin
    if p_in_window then
        select job_id into v_id from {schema}.unique_window where key = p_key;
        perform from {schema}.job
        where id = v_id and started_at is null and passed_over is null for key share;
    else
        select id into v_id from {schema}.job
        where unique_key = p_key and state <> 'running' and passed_over is null for key share;
        if not found then
            select id into v_id from {schema}.job
            where unique_key = p_key and (state = 'running' or passed_over);
        end if;
    end if;
    return v_id;
end $$;

-- Not MD5, which a server in FIPS mode refuses. No session setting changes the bytes hashed.
create function {schema}.window_key(unique_key text, window_end timestamptz) returns uuid
language sql immutable parallel safe
return left(encode(sha256(decode(unique_key, 'hex') || timestamptz_send(window_end)), 'hex'), 32)::uuid;

-- Locks a unique job for a claim, if it can. Duplicates that overlap without a gap would keep it
-- from starting for ever, so once it is a second late they are turned away from it.
create function {schema}.take_twin(p_row tid) returns boolean
language plpgsql as $$
begin
    perform from {schema}.job where ctid = p_row for update skip locked;
    if found then
        return true;
    end if;
    update {schema}.job
    set passed_over = true, unique_key = case when unique_running then unique_key end
    where ctid = any(array(
        select ctid from {schema}.job
        where ctid = p_row and state = 'available' and passed_over is null
          and greatest(run_at, created_at) < statement_timestamp() - interval '1 second'
        for no key update skip locked
    ));
    return false;
end $$;

-- For any jobs. A duplicate's answer is the negated id of its twin. Keys are taken in sorted
-- order, so that two batches cannot deadlock.
create function {schema}.insert_guarded_jobs(p_runs jsonb, p_count integer) returns text
language plpgsql {fixed_plans} set enable_nestloop = off set work_mem = '32MB' as $$
declare
    v_ids bigint[] := {schema}.new_ids(p_count);
    v_settled boolean[] := array_fill(false, array[p_count]);
    v_places integer[];
    v_keys uuid[];
    v_in_window boolean[];
    v_pending bigint[];
    v_twin bigint;
begin
    loop
        with wanted as materialized (
            select v_ids[place] as id, place, kind, queue, priority, max_attempts, tags, metadata,
                   key, run_at, state, args, after, unique_running, window_end,
                   case when window_end is null then unique_key::uuid
                        else {schema}.window_key(unique_key, window_end) end as guard
            from (
                select *, (row_number() over ())::integer as place,
                       date_bin({schema}.seconds(unique_period), run_at, 'epoch')
                           + {schema}.seconds(unique_period) as window_end
                from {schema}.expand(p_runs)
            ) as numbered
            where not v_settled[place]
        ), windows as (
            insert into {schema}.unique_window (key, job_id, expires_at)
            select guard, id, greatest(window_end, statement_timestamp()) + interval '24 hours'
            from wanted where window_end is not null
            order by guard, id
            on conflict (key) do nothing
            returning job_id
        ), inserted as (
            insert into {schema}.job (
                id, kind, queue, priority, max_attempts, tags, metadata, key, run_at, args, state,
                unique_key, unique_running
            )
            select id, kind, queue, priority, max_attempts, tags, metadata, key, run_at,
                   {schema}.keep_args(id, args),
                   case when after is null then state else 'pending' end,
                   case when window_end is null then guard end, unique_running
            from wanted
            where window_end is null or id in (select job_id from windows)
            order by guard, id
            on conflict (unique_key) where unique_key is not null do nothing
            returning id
        ), edges as (
            insert into {schema}.dependency (job_id, place, parent_id, state)
            -- A later id was no job's when it was given. Negated, it stays unknown: no cycles.
            select id, parent.place,
                   case when parent_id < id then parent_id else -parent_id end,
                   case when (select state from {schema}.finished_job as ended
                              where ended.id = parent_id) = 'completed' and parent_id < id
                        then 'met'::{schema}.dependency_state else 'waiting' end
            from (select id, after from wanted join inserted using (id) where after is not null)
                     as dependant,
                 unnest(after) with ordinality as parent (parent_id, place)
            returning job_id
        )
        select array_agg(place), array_agg(guard), array_agg(window_end is not null),
               v_pending || (select array_agg(distinct job_id) from edges)
        into v_places, v_keys, v_in_window, v_pending
        from wanted
        -- The first test spares a batch with no duplicate the second.
        where (select count(*) from inserted) < p_count
          and not exists (select from inserted where inserted.id = wanted.id);

        v_settled := array_fill(true, array[p_count]);
        for loser in 1..coalesce(cardinality(v_places), 0) loop
            v_twin := {schema}.hold_twin(v_keys[loser], v_in_window[loser]);
            if v_twin is null then
                v_settled[v_places[loser]] := false;
            else
                delete from {schema}.large_args where job_id = v_ids[v_places[loser]];
                v_ids[v_places[loser]] := -v_twin;
            end if;
        end loop;
        exit when true = all(v_settled);
    end loop;

    if v_pending is not null then
        perform {schema}.release_dependants(v_pending);
    end if;
    -- For duplicates too: a claim may have passed over the locked twin.
    perform {schema}.announce_runs(p_runs);
    return to_json(v_ids);
end $$;

-- Gives each subscription a job for each message. Returns [subscriptions, [message ids]].
create function {schema}.publish(p_topic text, p_runs jsonb, p_count integer) returns text
language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    v_ids bigint[] := {schema}.new_ids(p_count);
    v_subscription {schema}.subscription;
    v_deliveries integer := 0;
begin
    for v_subscription in select * from {schema}.subscription where topic = p_topic loop
        insert into {schema}.job (
            id, kind, queue, max_attempts, message_id, priority, tags, metadata, key, run_at,
            state, args
        )
        select id, v_subscription.queue, v_subscription.queue, v_subscription.max_attempts,
               v_ids[row_number() over ()], priority, tags, metadata, key, run_at, state,
               {schema}.keep_args(id, args)
        from (select nextval('{schema}.job_id_seq') as id, * from {schema}.expand(p_runs)) as new;
        perform {schema}.announce(v_subscription.queue);
        v_deliveries := v_deliveries + 1;
    end loop;
    return json_build_array(v_deliveries, v_ids);
end $$;

-- For the checks of `insert_job`.
create function {schema}.refuse_unless(p_ok boolean, p_message text) returns void
language plpgsql as $$
begin
    if p_ok is not true then
        raise invalid_parameter_value using message = 'insert_job: ' || p_message;
    end if;
end $$;
