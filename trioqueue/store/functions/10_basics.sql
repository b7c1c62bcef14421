-- The SQL code of this release. Each function, type and view in this folder is installed under its
-- name plus a hash of all their text, so it stands beside that of the release before.

create function {schema}.lock_key(name text) returns bigint
language sql immutable parallel safe
return hashtextextended('{schema}:' || name, 0);

create function {schema}.seconds(amount float8) returns interval
language sql immutable parallel safe
return amount * interval '1 second';

-- Names one attempt among a worker's, as a key of JSON.
create function {schema}.token(claim bigint, id bigint) returns text
language sql immutable parallel safe
return coalesce(claim, 0)::text || ':' || id::text;

-- A due job counts as available even before a claim has promoted it.
create function {schema}.shown_state(state {schema}.state, run_at timestamptz)
returns {schema}.state
language sql stable parallel safe
return case when state in ('scheduled', 'retryable') and run_at <= statement_timestamp()
            then 'available' else state end;

create view {schema}.any_job as
    select id, kind, queue, {schema}.shown_state(state, run_at) as state,
           {args} as args, null::text as result, attempt, max_attempts, {crashes} as crashes,
           interruptions, priority, key, tags, metadata, errors, created_at, run_at, started_at,
           null::timestamptz as finished_at, message_id, args_hints, null::text as result_error,
           worker_id,
           case when suspect then (
               select {schema}.suspicion(its) from {schema}.suspect as its where job_id = id
           ) end as suspicion,
           case when state = 'running' then (
               select overruns -> {schema}.token(job.claim, job.id)
               from {schema}.worker where worker.id = job.worker_id
           ) end as overrun
    from {schema}.job
    union all
    select id, kind, queue, state, {args}, result, attempt, max_attempts, crashes, interruptions,
           priority, key, tags, metadata, errors, created_at, run_at, started_at, finished_at,
           message_id, args_hints, result_error, worker_id, null, null
    from {schema}.finished_job;

create view {schema}.live_worker as
    select * from {schema}.worker where not lost and renewed_at + lease > statement_timestamp();

-- For all but news of jobs. A worker that stands by hears only the second channel, and one of
-- release 0.1.0 only the first.
create function {schema}.tell_workers(message text) returns text
language sql
return concat(pg_notify('{channel}', message), pg_notify('{channel}_control', message));

-- Whether anyone is waiting for some job to finish. With no subquery, so that callers inline it.
create function {schema}.is_awaited() returns boolean
language sql
return coalesce(pg_sequence_last_value('{schema}.awaited_until'), 0) > date_part('epoch', now());
