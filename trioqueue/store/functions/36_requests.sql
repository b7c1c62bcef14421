-- What a worker sends with a claim, and what the parts of a claim pass each other.

-- What to claim from one queue.
create type {schema}.claim_request as (
    worker bigint,
    queue text,
    kinds text[],
    -- The only suspects that it may take.
    suspects bigint[],
    wanted integer,
    -- How many of `wanted` would start at once.
    free integer,
    -- By kind, its runner, for the runners that have a capacity.
    runners jsonb,
    -- Set if all the kinds have the same one of those.
    sole_runner text,
    -- Whether all that this worker has claimed from the queue has started, or gone back.
    all_started boolean,
    -- The most seconds from this claim to the start of its jobs.
    start_within float8,
    -- Where the last claim stopped; starting there skips the dead index entries before it.
    after_priority integer,
    after_run_at float8,
    after_id bigint,
    -- Whether to start from the head instead, for the jobs that have appeared behind that.
    is_rescan boolean,
    -- As the last reports gave them. The worker only keeps them, and may drop them at any time.
    bookmark jsonb,
    survey jsonb,
    floors jsonb
);

-- A place in the order in which a queue's jobs start.
create type {schema}.place as (priority integer, run_at timestamptz, id bigint);

-- How far a worker's claims have read the tables of a limited queue. While a backup holds a
-- snapshot, dead rows stay in the indexes, and only a bound like these keeps a scan from them.
create type {schema}.bookmark as (
    -- The key changes that this snapshot sees have been consumed.
    seen pg_snapshot,
    -- The keys that slept until then have been woken.
    woken_at timestamptz,
    -- When the ends of the queue were last checked for keys that nobody has noted.
    checked_at timestamptz,
    -- The first ready key, with its turn in `run_at`.
    first_key {schema}.place,
    has_keyless boolean,
    -- The first keys begin with jobs that this worker cannot take, so it examines many more.
    is_wide boolean,
    -- The last claim found nothing to take.
    is_idle boolean,
    -- Looking keys up has been slow, as it is past many dead rows.
    is_slow boolean,
    -- The starts that had stopped counting by then have been deleted.
    expired_at timestamptz,
    -- The reservations of the claims up to this one have been confirmed.
    confirmed bigint
);

-- A job that a claim might take.
create type {schema}.candidate as (
    address tid, priority integer, run_at timestamptz, id bigint, fits boolean
);

-- A key whose row in `key_state` must be worked out again. It has jobs of `kind` from that place on,
-- which the row may not know of, or has just had its `turn`.
create type {schema}.stale_key as (
    key text collate "C", kind text collate "C", priority integer, run_at timestamptz, id bigint,
    turn timestamptz
);
