-- Wakes the workers of a queue. NOTIFY serialises commits, so of the transactions that began
-- within the same 20 ms only one at a time sends it. The others are counted, so that a worker
-- which is woken knows whether to look again for their commits.
-- The server's table of locks is small, so a transaction counts its own, and after 32 does without.
-- One expression, so that callers inline it. It gives an empty text.
create function {schema}.announce(queue text) returns text
language sql
return case when case
    when length(current_setting('trioqueue.locks', true)) >= 32 then true
    when pg_try_advisory_xact_lock(
        {schema}.lock_key('announce ' || queue) # (date_part('epoch', now()) * 50)::bigint
    ) then set_config(
        'trioqueue.locks', concat(current_setting('trioqueue.locks', true), '.'), true
    ) is not null
end then pg_notify('{channel}', 'queue ' || queue)::text
else left(nextval('{schema}.unannounced')::text, 0) end;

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
    -- A unique job's insert may try more than once with one id.
    insert into {schema}.large_args values (p_id, p_args) on conflict do nothing;
    if not found and p_args <> (select body from {schema}.large_args where job_id = p_id) then
        -- A rollback does not undo a change to a sequence.
        perform {schema}.mend_ids(false);
        raise unique_violation using message = 'a new job got the id of an old one, because the '
            || 'sequence had fallen behind, as after a logical-replication cutover; insert it again';
    end if;
    return null;
end $$;

-- What goes into a new job's `args`.
create function {schema}.keep_args(id bigint, args text) returns text
language sql
return case when octet_length(args) > 1000 then {schema}.set_aside(id, args) else args end;

create function {schema}.announce_groups(p_groups jsonb) returns void
language plpgsql as $$
begin
    perform {schema}.announce(queue) from (
        select distinct options ->> 'queue' from jsonb_to_recordset(p_groups) as entry (options jsonb)
    ) as queues (queue);
end $$;

-- For jobs that are neither unique nor dependent. Returns their ids, rising, as JSON.
create function {schema}.insert_jobs(p_groups jsonb) returns text
language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    v_ids text;
    v_keyed tid[];
begin
    with inserted as (
        insert into {schema}.job (id, args, key, run_at, state, {options})
        select id, {schema}.keep_args(id, args), key, run_at, state, {options}
        from (select nextval('{schema}.job_id_seq') as id, * from ({new_jobs}) as given) as new
        returning id, case when key is not null then ctid end as keyed
    )
    select '[' || string_agg(id::text, ',') || ']', array_agg(keyed) filter (where keyed is not null)
    into v_ids, v_keyed from inserted;
    if v_keyed is not null then
        perform {schema}.note_keys(v_keyed, p_are_new => true);
    end if;
    perform {schema}.announce_groups(p_groups);
    return v_ids;
end $$;

-- The same for one job, in half the time: setting up a query over sets costs more than one row.
create function {schema}.insert_one(p_options jsonb, p_args text) returns text
language plpgsql as $$
declare
    v {schema}.job := jsonb_populate_record(null::{schema}.job, p_options);
begin
    v.id := nextval('{schema}.job_id_seq');
    v.run_at := {schema}.due_at(v.run_at, (p_options -> 'delay')::float8);
    v.state := {schema}.waiting_state(v.run_at);
    v.args := {schema}.keep_args(v.id, p_args);
    insert into {schema}.job (id, args, key, run_at, state, {options})
    select id, args, key, run_at, state, {options} from (select v.*) as new;
    if v.key is not null then
        insert into {schema}.key_change (queue, priority, kind, run_at, id, keys, are_new)
        values (v.queue, v.priority, v.kind, v.run_at, v.id, array[v.key], true);
    end if;
    return concat('[', v.id, ']', {schema}.announce(v.queue));
end $$;

create function {schema}.new_ids(p_count integer) returns bigint[]
language sql
return array(select nextval('{schema}.job_id_seq') from generate_series(1, p_count));

-- The job that holds a unique key, for an insert that is its duplicate. Unless it is running, it
-- is locked, and so cannot start before the caller's transaction ends. Null means that it has just
-- started or ended.
create function {schema}.lock_original(p_key uuid, p_in_window boolean) returns bigint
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
-- from starting for ever, so once it is a second late further ones stop locking it.
create function {schema}.lock_unique_job(p_row tid) returns boolean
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

-- For any jobs. A duplicate's answer is the negated id of the job that it duplicates. Keys are
-- taken in sorted order, so that two batches cannot deadlock.
create function {schema}.insert_unique_or_dependent(p_groups jsonb, p_count integer) returns text
language plpgsql {fixed_plans} set enable_nestloop = off set work_mem = '32MB' as $$
declare
    v_ids bigint[] := {schema}.new_ids(p_count);
    v_settled boolean[] := array_fill(false, array[p_count]);
    v_places integer[];
    v_keys uuid[];
    v_in_window boolean[];
    v_pending bigint[];
    v_keyed tid[];
    v_original bigint;
begin
    loop
        with wanted as materialized (
            select v_ids[place] as id, place, args, key, run_at, state, {options}, after, window_end,
                   case when window_end is null then unique_key::uuid
                        else {schema}.window_key(unique_key, window_end) end as held_key
            from (
                select *, (row_number() over ())::integer as place,
                       date_bin({schema}.seconds(unique_period), run_at, 'epoch')
                           + {schema}.seconds(unique_period) as window_end
                from ({new_jobs}) as given
            ) as numbered
            where not v_settled[place]
        ), windows as (
            insert into {schema}.unique_window (key, job_id, expires_at)
            select held_key, id, greatest(window_end, statement_timestamp()) + interval '24 hours'
            from wanted where window_end is not null
            order by held_key, id
            on conflict (key) do nothing
            returning job_id
        ), inserted as (
            insert into {schema}.job (id, args, key, run_at, state, unique_key, {options})
            select id, {schema}.keep_args(id, args), key, run_at,
                   case when after is null then state else 'pending' end,
                   case when window_end is null then held_key end, {options}
            from wanted
            where window_end is null or id in (select job_id from windows)
            order by held_key, id
            on conflict (unique_key) where unique_key is not null do nothing
            returning id, case when key is not null then ctid end as keyed
        ), edges as (
            insert into {schema}.dependency (job_id, place, parent_id, state)
            -- An id above the job's own was no job's when it was given. Negating it keeps it
            -- unknown, so no cycle can form.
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
        select array_agg(place), array_agg(held_key), array_agg(window_end is not null),
               v_pending || (select array_agg(distinct job_id) from edges),
               v_keyed || (select array_agg(keyed) from inserted where keyed is not null)
        into v_places, v_keys, v_in_window, v_pending, v_keyed
        from wanted
        -- The count is cheap, and saves the anti-join in a batch with no duplicate.
        where (select count(*) from inserted) < p_count
          and not exists (select from inserted where inserted.id = wanted.id);

        v_settled := array_fill(true, array[p_count]);
        for duplicate in 1..coalesce(cardinality(v_places), 0) loop
            v_original := {schema}.lock_original(v_keys[duplicate], v_in_window[duplicate]);
            if v_original is null then
                v_settled[v_places[duplicate]] := false;
            else
                delete from {schema}.large_args where job_id = v_ids[v_places[duplicate]];
                v_ids[v_places[duplicate]] := -v_original;
            end if;
        end loop;
        exit when true = all(v_settled);
    end loop;

    if v_keyed is not null then
        perform {schema}.note_keys(v_keyed, p_are_new => true);
    end if;
    if v_pending is not null then
        perform {schema}.release_dependants(v_pending);
    end if;
    -- For duplicates too: a claim may have passed over the job that they have locked.
    perform {schema}.announce_groups(p_groups);
    return to_json(v_ids);
end $$;

create function {schema}.insert_deliveries(p_groups jsonb, p_message_ids bigint[]) returns void
language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    v_keyed tid[];
begin
    with inserted as (
        insert into {schema}.job (id, args, key, run_at, state, message_id, {options})
        select id, {schema}.keep_args(id, args), key, run_at, state,
               p_message_ids[row_number() over ()], {options}
        from (select nextval('{schema}.job_id_seq') as id, * from ({new_jobs}) as given) as new
        returning ctid, key
    )
    select array_agg(ctid) into v_keyed from inserted where key is not null;
    if v_keyed is not null then
        perform {schema}.note_keys(v_keyed, p_are_new => true);
    end if;
end $$;

-- Gives each subscription a job for each message. Returns [subscriptions, [message ids]].
create function {schema}.publish(p_topic text, p_groups jsonb, p_count integer) returns text
language plpgsql set plan_cache_mode = force_generic_plan set jit = off as $$
declare
    v_ids bigint[] := {schema}.new_ids(p_count);
    v_subscription {schema}.subscription;
    v_deliveries integer := 0;
begin
    for v_subscription in select * from {schema}.subscription where topic = p_topic loop
        perform {schema}.insert_deliveries(
            jsonb_agg(jsonb_set(entry, array['options'], entry -> 'options' || jsonb_build_object(
                'kind', v_subscription.queue, 'queue', v_subscription.queue,
                'max_attempts', v_subscription.max_attempts
            ))),
            v_ids
        )
        from jsonb_array_elements(p_groups) as entry;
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
