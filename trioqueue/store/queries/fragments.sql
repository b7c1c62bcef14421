-- name: fixed_plans
-- The tables swing between empty and huge faster than their statistics follow, so the hot
-- functions leave the planner no choice but index and row-address lookups.
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan

-- name: args
coalesce(args, (select body from {schema}.large_args where job_id = id))

-- name: is_takeable
-- For a claim's candidates. A row that nobody has ever locked has no `xmax`.
case when unique_running is null or xmax = 0 then true else {schema}.lock_unique_job(ctid) end

-- name: options
-- The columns that a job is given at its insert and keeps for life, through a retry too.
kind, queue, priority, max_attempts, tags, metadata, unique_running, args_version, args_hints

-- name: lifelong
-- Every column that moves with a job between the two tables, unchanged.
id, created_at, args, key, message_id, interruptions, unique_key, {options}

-- name: new_jobs
-- One row for each job in `p_groups`, in order. A group's jobs are joined by a record separator,
-- and one job's tags by a unit separator.
select kind, queue, priority, max_attempts, unique_running, args_version,
       coalesce(string_to_array(own_tags, chr(31)), tags) as tags,
       coalesce(own_metadata, metadata) as metadata, coalesce(own_hints, args_hints) as args_hints,
       run_at, state, unique_period, after, args, key, unique_key
from (
    select {options}, run_at, state, unique_period, after,
           unnest(string_to_array(joined_args, chr(30))) as args, unnest(keys) as key,
           unnest(string_to_array(unique_keys, ',', '')) as unique_key,
           unnest(string_to_array(joined_tags, chr(30), '')) as own_tags,
           unnest(string_to_array(joined_metadata, chr(30), '')) as own_metadata,
           unnest(string_to_array(joined_hints, chr(30), '')) as own_hints
    from (
        select {options}, due.run_at, {schema}.waiting_state(due.run_at) as state,
               unique_period, after, joined_args, keys, unique_keys,
               joined_tags, joined_metadata, joined_hints
        from jsonb_to_recordset(p_groups) as entry (
                 options jsonb, joined_args text, keys text[], unique_keys text,
                 joined_tags text, joined_metadata text, joined_hints text
             ),
             jsonb_populate_record(null::{schema}.job, entry.options) as given,
             jsonb_to_record(entry.options)
                 as more (delay float8, unique_period float8, after bigint[]),
             {schema}.due_at(given.run_at, delay) as due (run_at)
        -- So that the above is worked out once for each group, not for each job.
        offset 0
    ) as groups
) as jobs

-- name: fits
-- Whether the worker that made `p_request` can take the job.
kind = any(p_request.kinds) and (unfit_for is null or p_request.worker <> all(unfit_for))
and (suspect is null or id = any(p_request.suspects))

-- name: attempt_fields
-- What a worker is told of a job, in the order of the fields of `Attempt`. Args that were set
-- aside are null, and read by `large_args`: in arrays, they would be copied again and again.
id, kind collate "default", args, attempt, max_attempts, priority,
date_part('epoch', run_at) as run_at, date_part('epoch', created_at) as created_at,
key collate "default",
{schema}.details({crashes}, interruptions, tags, metadata, errors, args_hints) as details,
message_id, args_version

-- name: is_ready
-- The condition of the index `job_ready`, word for word.
state = 'available' and crashes < 3

-- name: is_not_ready
-- The condition of the index `job_not_ready`.
(state <> 'available' or crashes >= 3)

-- name: is_past_cursor
(priority, run_at, id)
    > (p_request.after_priority, to_timestamp(p_request.after_run_at), p_request.after_id)

-- name: is_not_paused
-- Asked with the jobs' own snapshot, or one that was inserted just after a pause could be taken.
not exists (select from {schema}.queue where name = p_request.queue and paused)

-- name: is_within_bytes
-- Of a claim's candidates, given a running `total` of their `size`.
total - size < 8 * 1024 * 1024

-- name: is_any_waiting
exists (select from {schema}.dependency where state = 'waiting')

-- name: insert_finished
-- From the deleted rows in `gone`, with `p_state` and `p_results` as `finish` takes them.
insert into {schema}.finished_job (
    {lifelong}, run_at, started_at, worker_id, claim, attempt, crashes,
    finished_at, state, result, result_error, errors
)
select {lifelong}, run_at, started_at, worker_id, claim, attempt, {crashes},
       statement_timestamp(), coalesce(p_state, state), {schema}.result_of(given), given ->> 'error',
       {schema}.add_error(errors, attempt, given ->> 'error', null)
from (
    select *, case when p_results is not null then p_results -> {schema}.token(claim, id) end as given
    from gone
) as ended

-- name: first_priority
-- Below that of any job.
(-2147483648)::integer

-- name: keys_at_once
-- How many keys one claim brings up to date, at some 10 microseconds each.
4000

-- name: fewest_keys
-- Up to this many ready keys, a claim goes round them all.
128

-- name: keys_checked
10

-- name: slow
-- Many times what an index look-up takes, unless it has to pass thousands of entries.
interval '0.5 ms'

-- name: longest_scan
interval '5 ms'

-- name: mark_every
interval '0.25 seconds'

-- name: keys_before
coalesce(sum(cardinality(keys)) over ahead, 0)

-- name: spare_candidates
-- To take the place of those that are locked.
16

-- name: candidate
(ctid, priority, run_at, id, {is_ready} and {fits})::{schema}.candidate

-- name: is_surveyed
-- Unlike `fits`, this never changes for a job.
kind = any(p_request.kinds) and (key is null) >= p_keyless
