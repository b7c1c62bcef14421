-- Whatever may give a key a new next job leaves a row in `key_change`. That takes no lock and reads
-- nothing of the key, so nobody waits for anybody, and the row is seen exactly when the change is.
-- Claims consume the rows; see `38_key_state.sql`.

create function {schema}.heeds_keys(queue {schema}.queue) returns boolean
language sql immutable
return (queue).ordered or (queue).fair or num_nonnulls((queue).key_limit, (queue).key_rate) > 0;

-- For jobs that have been inserted, have come to wait, or are about to end without running.
create function {schema}.note_keys(p_rows tid[], p_are_new boolean default false) returns void
language plpgsql {fixed_plans} set enable_sort = off as $$
begin
    insert into {schema}.key_change (queue, priority, kind, run_at, id, keys, are_new)
    select queue, priority, kind, min(run_at), min(id), array_agg(key), p_are_new
    from (
        select queue, priority, kind, key, min(run_at) as run_at, min(id) as id
        from {schema}.job where ctid = any(p_rows) and key is not null
        group by queue, priority, kind, key
    ) as changed
    -- A claim consumes whole rows, so none may be large.
    group by queue, priority, kind, id / ({keys_at_once} / 4);
end $$;

-- For when any key may have changed: asks claims to go through all those after `p_after`.
create function {schema}.note_all_keys(p_queue text, p_after text) returns void
language sql as $$
    -- A negative id is no job's, and this one keeps sessions from making the same row.
    insert into {schema}.key_change (queue, priority, id, walk_after)
    values (p_queue, {first_priority}, -pg_backend_pid(), p_after)
$$;

-- Deletes up to `p_most` changes that no claim will consume, since their queue ignores keys.
-- A queue that comes to heed them has all its keys gone through.
create function {schema}.prune_key_changes(p_most integer) returns integer
language sql {fixed_plans} as $$
    with recursive queues (name) as (
        select '' collate "C"
        union all
        select (select queue from {schema}.key_change where queue > name order by queue limit 1)
        from queues where name is not null
    ), deleted as (
        delete from {schema}.key_change
        where ctid = any(array(
            select address from queues,
            lateral (
                select ctid from {schema}.key_change where queue = queues.name for update skip locked
            ) as unwanted (address)
            where not exists (
                select from {schema}.queue as stored
                where stored.name = queues.name and {schema}.heeds_keys(stored)
            )
            limit p_most
        ))
        returning 1
    )
    select count(*) from deleted
$$;
