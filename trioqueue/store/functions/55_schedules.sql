-- Each schedule has its own leader, among the live workers that declare it with the stored spec.
-- Leadership only saves work: what prevents a second job for a tick is `advance_schedule`.

-- The latest declaration wins. A tick that is already due is kept, unless the schedule was switched
-- off. `p_worker` is null for a worker of 0.1.0.
create function {schema}.declare_schedule(
    p_worker bigint, p_name text, p_spec text, p_next_at timestamptz
) returns void
language sql as $$
    insert into {schema}.schedule as old (name, spec, next_at, service)
    values (p_name, p_spec, p_next_at, (
        select {schema}.service_of(handles, schedules) from {schema}.worker where id = p_worker
    ))
    on conflict (name) do update
    set spec = p_spec, service = coalesce(excluded.service, old.service), switched_off = false,
        leader = case when old.spec = p_spec then old.leader end,
        next_at = case when old.switched_off then p_next_at
                       when old.spec = p_spec or old.next_at <= statement_timestamp()
                       then old.next_at
                       else p_next_at end
    where (old.spec, old.service, old.switched_off)
          is distinct from (p_spec, coalesce(excluded.service, old.service), false);
$$;

-- Gives a row for each schedule that this worker declares, having made it the leader of those whose
-- leader is dead or 2 s late. An `abandoned` schedule is off, or no live worker has its stored spec,
-- so it must be declared again. Ticks before `up_since` fell while no worker could fire them.
create function {schema}.survey_schedules(p_worker bigint) returns table (
    name text, leads boolean, next_at timestamptz, abandoned boolean, up_since timestamptz,
    now timestamptz
)
language plpgsql as $$
#variable_conflict use_column
declare
    v_me {schema}.worker;
    v_late constant timestamptz := statement_timestamp() - interval '2 seconds';
begin
    select * into v_me from {schema}.worker where id = p_worker and not lost;
    update {schema}.schedule set leader = p_worker, led_since = statement_timestamp()
    where name in (
        select name from {schema}.schedule
        where spec = v_me.schedules ->> name and leader is distinct from p_worker and (
            greatest(next_at, led_since) < v_late
            or not exists (select from {schema}.live_worker where id = leader)
        )
        for update skip locked
    );
    return query
    select mine.name, coalesce(leader = p_worker and spec = mine.value, false), next_at,
           not exists (select from {schema}.live_worker where schedules ->> mine.name = spec)
               or switched_off is true,
           coalesce((
               select min(steady_since) from {schema}.live_worker
               where schedules ? mine.name and renewed_at >= v_me.steady_since
                 and v_me.renewed_at > v_late
           ), statement_timestamp()),
           statement_timestamp()
    from jsonb_each_text(v_me.schedules) as mine (name, value)
    left join {schema}.schedule on schedule.name = mine.name collate "C";
end $$;

-- Moves a schedule past a tick, in the transaction that inserts the tick's job. False if another
-- process has got there first.
create function {schema}.advance_schedule(
    p_name text, p_spec text, p_from timestamptz, p_tick timestamptz, p_to timestamptz
) returns boolean
language plpgsql as $$
begin
    update {schema}.schedule set next_at = p_to, last_at = p_tick
    where name = (
        select name from {schema}.schedule where name = p_name and spec = p_spec and next_at = p_from
        for update skip locked
    );
    return found;
end $$;

-- For a worker that is shutting down: others take over its schedules at once.
create function {schema}.resign(p_worker bigint) returns void
language sql as $$
    update {schema}.worker set schedules = '{}', resigned_schedules = schedules
    where id = p_worker and schedules <> '{}';
    update {schema}.schedule set leader = null
    where name in (select name from {schema}.schedule where leader = p_worker for update skip locked);
    select {schema}.tell_workers('resigned');
$$;
