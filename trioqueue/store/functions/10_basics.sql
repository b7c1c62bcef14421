-- The SQL code of this release. Each function, type and view in this folder is installed under its
-- name plus a hash of all their text, so it stands beside that of the release before.

create function {schema}.lock_key(name text) returns bigint
language sql immutable parallel safe
return hashtextextended('{schema}:' || name, 0);

create function {schema}.seconds(amount float8) returns interval
language sql immutable parallel safe
return amount * interval '1 second';

-- A due job counts as available even before a claim has promoted it.
create function {schema}.shown_state(state {schema}.state, run_at timestamptz)
returns {schema}.state
language sql stable parallel safe
return case when state in ('scheduled', 'retryable') and run_at <= statement_timestamp()
            then 'available' else state end;

create view {schema}.any_job as
    select id, kind, queue, {schema}.shown_state(state, run_at) as state,
           {args} as args, null::text as result, attempt, max_attempts, crashes, interruptions,
           priority, key, tags, metadata, errors, created_at, run_at, started_at,
           null::timestamptz as finished_at, message_id, args_hints, null::text as result_error
    from {schema}.job
    union all
    select id, kind, queue, state, {args}, result, attempt, max_attempts, crashes, interruptions,
           priority, key, tags, metadata, errors, created_at, run_at, started_at, finished_at,
           message_id, args_hints, result_error
    from {schema}.finished_job;

create view {schema}.live_worker as
    select * from {schema}.worker where not lost and renewed_at + lease > statement_timestamp();
