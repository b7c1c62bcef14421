-- name: fixed_plans
-- The tables swing between empty and huge faster than their statistics follow, so the hot
-- functions leave the planner no choice but index and row-address lookups.
set enable_seqscan = off set enable_bitmapscan = off set jit = off
set plan_cache_mode = force_generic_plan

-- name: args
coalesce(args, (select body from {schema}.large_args where job_id = id))

-- name: is_takeable
-- For a claim's candidates. A row that nobody has ever locked has no `xmax`.
case when unique_running is null or xmax = 0 then true else {schema}.take_twin(ctid) end
