-- Pruning, and mending a sequence that has fallen behind.

-- The queues that have finished jobs in this state, at the cost of one index look-up each.
create function {schema}.finished_queues(p_state {schema}.state) returns setof text
language sql stable as $$
    with recursive found (name) as (
        select '' collate "C"
        union all
        select (select queue from {schema}.finished_job
                where state = p_state and queue > name order by queue limit 1)
        from found where name is not null
    )
    select name collate "default" from found where name <> ''
$$;

-- The same for the kinds in one queue.
create function {schema}.finished_kinds(p_state {schema}.state, p_queue text) returns setof text
language sql stable as $$
    with recursive found (name) as (
        select '' collate "C"
        union all
        select (select kind from {schema}.finished_job
                where state = p_state and queue = p_queue and kind > name order by kind limit 1)
        from found where name is not null
    )
    select name collate "default" from found where name <> ''
$$;

-- The retention of the queues that a worker prunes: its own, and those that nobody works. Jobs that
-- finished before `since` are kept. A queue with no stored retention follows `p_defaults`, unless it
-- may belong to a worker of 0.1.0, which stores none and may only be restarting.
create function {schema}.prunable(p_queues text[], p_defaults jsonb)
returns table (queue text, state {schema}.state, seconds float8, since timestamptz)
language sql stable as $$
    select name, final,
           case when queue is null then (p_defaults ->> final::text)::float8 else seconds end,
           case when queue is null
                then (select applied_at from {schema}.migration where version = 2)
                else '-infinity' end
    from unnest('{completed,cancelled,discarded}'::{schema}.state[]) as final
    cross join {schema}.finished_queues(final) as name
    left join {schema}.retention on queue = name collate "C" and state = final
    where (name = any(p_queues) or not exists (select from {schema}.live_worker where handles ? name))
      -- Only a worker completes or discards a job, so such a job shows that the queue has had one.
      and (queue is not null or not exists (
          select from {schema}.finished_job as worked
          where worked.state in ('completed', 'discarded') and worked.queue = name collate "C"
          offset 0
      ))
$$;

-- Deletes up to `p_most` jobs. It keeps the parents of unfinished jobs, and the completed parents of
-- cancelled or discarded ones, whose results a retry would need. `shortest` is the least retention.
create function {schema}.prune(
    p_queues text[], p_defaults jsonb, p_most integer, out deleted integer, out shortest float8
)
language plpgsql {fixed_plans} as $$
declare
    v_ids bigint[];
begin
    with kept as materialized (
        select * from {schema}.prunable(p_queues, p_defaults) where seconds is not null
    ), pruned as (
        delete from {schema}.finished_job
        where ctid = any(array(
            select old.ctid from kept,
            {schema}.finished_kinds(kept.state, kept.queue) as kind_name,
            lateral (
                select ctid from {schema}.finished_job
                where state = kept.state and queue = kept.queue and kind = kind_name
                  and finished_at >= kept.since
                  and finished_at < statement_timestamp() - {schema}.seconds(kept.seconds)
                  and not exists (
                      select from {schema}.dependency
                      where parent_id = finished_job.id and (
                          exists (select from {schema}.job where id = job_id offset 0)
                          or kept.state = 'completed' and (
                              select state = 'discarded' from {schema}.finished_job
                              where id = job_id
                          )
                      )
                      offset 0
                  )
                order by finished_at
                for update skip locked
            ) as old
            limit p_most
        ))
        returning id
    )
    select array_agg(id), (select min(seconds) from kept) into v_ids, shortest from pruned;
    if v_ids is not null then
        perform {schema}.forget(v_ids);
    end if;
    deleted := coalesce(cardinality(v_ids), 0);
end $$;

create function {schema}.prune_windows(p_most integer) returns integer
language sql {fixed_plans} as $$
    with deleted as (
        delete from {schema}.unique_window
        where ctid = any(array(
            select ctid from {schema}.unique_window where expires_at < statement_timestamp()
            order by expires_at limit p_most
            for update skip locked
        ))
        returning 1
    )
    select count(*) from deleted
$$;

-- Logical replication copies rows but not sequences, so after a cutover ids would be used again.
create function {schema}.ids_are_behind() returns boolean
language plpgsql stable {fixed_plans} as $$
declare
    v_last bigint;
begin
    select last_value - (not is_called)::integer into v_last from {schema}.job_id_seq;
    return exists (select from {schema}.finished_job where id > v_last)
        or exists (select from {schema}.job where id > v_last)
        or (select count(*) > 1 from {schema}.any_job where id = v_last);
exception when insufficient_privilege then
    return false;
end $$;

-- Unfinished jobs that have a finished job's id. If both have large args, only one's were stored.
create view {schema}.repeated_id as
    select id, job.created_at, job.args is null and old.args is null as has_lost_args
    from {schema}.job join {schema}.finished_job as old using (id);

-- Moves the sequence past every job. A finished job whose id was used again gets a new one.
-- Returns whether anything was wrong. `p_thorough` looks for repeats even if the sequence is ahead.
create function {schema}.mend_ids(p_thorough boolean) returns boolean
language plpgsql as $$
declare
    v_was_wrong boolean := {schema}.ids_are_behind();
    v_repeated {schema}.repeated_id;
    v_all bigint[];
    v_id bigint;
begin
    if not (v_was_wrong or p_thorough) or current_setting('transaction_read_only')::boolean then
        return false;
    end if;
    perform pg_advisory_xact_lock({schema}.lock_key('ids'));
    perform setval('{schema}.job_id_seq', highest)
    from (select max(id) from {schema}.any_job) as used (highest), {schema}.job_id_seq
    where highest > last_value - (not is_called)::integer;

    v_all := array(select id from {schema}.repeated_id);
    for v_repeated in select * from {schema}.repeated_id loop
        v_was_wrong := true;
        v_id := nextval('{schema}.job_id_seq');
        update {schema}.large_args set job_id = v_id
        where job_id = (select id from {schema}.finished_job where id = v_repeated.id and args is null);
        update {schema}.finished_job set id = v_id where id = v_repeated.id;
        update {schema}.step set job_id = v_id
        where job_id = v_repeated.id and finished_at < v_repeated.created_at;
        -- Edges go with the old job if they date from its time. One between two repeated ids could
        -- be either's, and stays with the jobs that have yet to run.
        update {schema}.dependency set parent_id = v_id
        where parent_id = v_repeated.id and job_id <> all(v_all)
          and (select max(created_at) from {schema}.any_job where id = job_id)
              < v_repeated.created_at;
        update {schema}.dependency set job_id = v_id
        where job_id = v_repeated.id and not exists (
            select from {schema}.dependency as edge
            where edge.job_id = v_repeated.id and (
                edge.state = 'waiting' or edge.parent_id = any(v_all)
                or (select max(created_at) from {schema}.any_job where id = edge.parent_id)
                    > (select created_at from {schema}.finished_job where id = v_id)
            )
        );
        if v_repeated.has_lost_args then
            update {schema}.job set args = '{}' where id = v_repeated.id;
            perform {schema}.apply_outcomes(array_agg(ctid), null, jsonb_build_object(
                'cause', 'failed', 'state', 'discarded',
                'error', 'its args were lost, because it was given the id of an older job'
            ))
            from {schema}.job where id = v_repeated.id;
        end if;
    end loop;
    return v_was_wrong;
end $$;
