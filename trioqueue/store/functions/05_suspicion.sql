-- Which job killed its process? Every job that a dead worker held becomes a suspect, until an
-- attempt of its own ends. Each further death halves the number of suspects that it may run among.
-- At last it runs alone, in a process that has been steady without it, and only a death then is
-- pinned on it. `engine/fetch/suspects.py` is the worker's side of this.

create function {schema}.must_run_alone(its {schema}.suspect) returns boolean
language sql immutable
return (its).crowd = 1 and (its).deaths >= 3;

-- For how many seconds from its start a suspect counts as one. By then it would have struck again.
create function {schema}.watched_for(its {schema}.suspect) returns float8
language sql immutable
return 2 * (its).lasted + 0.5;

-- How long a process must have lived without it. One that keeps being killed for other reasons
-- never gets this old, since its jobs would then have lasted longer too.
create function {schema}.steady_after(its {schema}.suspect, lease interval) returns interval
language sql immutable
return greatest(4 * (its).lasted * interval '1 second', 2 * lease);

-- The next `crowd` of a job whose worker died holding `held` jobs, `suspects` of them suspects
-- already. `its` is null if it was not one. `prime` is the suspect that had only just started.
create function {schema}.next_crowd(its {schema}.suspect, held bigint, suspects bigint, prime bigint)
returns integer
language sql immutable
return case when (its).job_id is null then held else least(
    -- After one death, suspects are not yet held to half their number.
    case when (its).deaths = 1 and prime is not null then (its).crowd
         when (its).deaths > 1 then ((its).crowd + 1) / 2 end,
    -- The others are probably innocent, so their being few must not slow them.
    case when prime is null then suspects when prime = (its).job_id then least(suspects, 2) end
) end;

create function {schema}.suspicion(its {schema}.suspect) returns text
language sql stable
return case
    when (its).deaths = 1 then 'held by a process that died, so its next start is recorded'
    when not {schema}.must_run_alone(its) then format(
        'held by %s processes that died, so it runs among at most %s other suspects',
        (its).deaths, ((its).crowd - 1) / 2
    )
    when (its).pinned = 0 then format(
        'held by %s processes that died, so it runs alone, in a process that has been steady',
        (its).deaths
    )
    else 'it has killed a steady process in which it ran alone, and is discarded if it does so again'
end;
