-- What workers declare, and what their comings and goings imply: which version of a kind's class is
-- the newest, and whether a deploy has removed a schedule.

-- Several services may share a schema. Workers are of the same one if these arrays overlap.
create function {schema}.service_of(handles jsonb, schedules jsonb) returns text[]
language sql immutable
return array(
    select 'kind ' || kind from jsonb_each(handles), jsonb_array_elements_text(value) as kind
    union
    select 'schedule ' || name from jsonb_object_keys(schedules) as name
);

-- Called after a worker has joined or left. It skips the rows that a concurrent call has locked.
create function {schema}.note_fleet_change() returns void
language plpgsql as $$
begin
    -- A schedule is off once nobody declares it while its service runs. A worker that has dropped
    -- it only to shut down is no sign of that.
    update {schema}.schedule set switched_off = true
    where name in (
        select name from {schema}.schedule
        where not switched_off
          and not exists (select from {schema}.worker where not lost and schedules ? schedule.name)
          and exists (
              select from {schema}.live_worker
              where {schema}.service_of(handles, schedules) && service
                and not coalesce(resigned_schedules ? schedule.name, false)
          )
        for update skip locked
    );

    -- A version is `replaced` once a newer one runs without it. If it later runs without any newer
    -- one, a deploy has gone back to it, so it becomes the newest.
    with running as (select distinct unnest(shapes) as version from {schema}.worker where not lost),
    changed as (
        select kind, version from {schema}.kind_shape as shape,
        lateral (select version in (select version from running), exists (
            select from {schema}.kind_shape as newer join running using (version)
            where newer.kind = shape.kind and newer.since > shape.since
        )) as fleet (runs, newer_runs)
        where case when replaced then runs and not newer_runs else newer_runs and not runs end
        for update of shape skip locked
    )
    update {schema}.kind_shape
    set replaced = not replaced, since = case when replaced then clock_timestamp() else since end
    where (kind, version) in (select * from changed);
end $$;

-- Records the versions of a starting worker's classes.
create function {schema}.declare_shapes(p_shapes jsonb) returns void
language sql as $$
    with added as (
        insert into {schema}.kind_shape (kind, version, names)
        select *
        from jsonb_to_recordset(p_shapes) as shape (kind text, version integer, names text[])
        order by kind
        on conflict do nothing
        returning kind
    )
    select {schema}.tell_workers('shapes') where exists (select from added);
    select {schema}.note_fleet_change();
$$;

-- A queue's retention is the one declared last.
create function {schema}.declare_retention(p_queues text[], p_seconds jsonb) returns void
language sql as $$
    insert into {schema}.retention as old (queue, state, seconds)
    select queue, key::{schema}.state, value::float8
    from unnest(p_queues) as queue, jsonb_each_text(p_seconds)
    order by 1, 2
    on conflict (queue, state) do update set seconds = excluded.seconds
    where old.seconds is distinct from excluded.seconds;
$$;
