-- Each statement commits alone, under a running fleet, and must be safe to run again.

-- The suffixes of the sets of functions that were installed at this version.
alter table {schema}.migration add column function_sets text[] not null default '{}';

alter table {schema}.worker
    -- The schema version that its release was written for.
    add column schema_version integer not null default 1,
    -- Why some of its work cannot go on, for `doctor`.
    add column problems text[],
    -- The `kind_shape` versions of its handlers' classes.
    add column shapes integer[],
    -- Shared by the workers that can take exactly the same jobs.
    add column peer_group text,
    add column load integer not null default 0,
    -- It listens for new jobs on behalf of its group, until a less loaded one does.
    add column leads boolean not null default false,
    -- What `schedules` held before it began to shut down.
    add column resigned_schedules jsonb,
    -- The jobs that it was running when it last said.
    add column started bigint[],
    add column started_as_of timestamptz;

alter table {schema}.job
    -- The `kind_shape` version of the producer's class. Null if it had none; 0 for a job from 0.1.0.
    add column args_version integer default 0,
    -- What the args' JSON cannot say, such as which fields were set.
    add column args_hints text,
    -- True if its row in `suspect` applies, and else null.
    add column suspect boolean,
    -- Those that would take `crashes` past 2, and so the job out of `job_ready`.
    add column more_crashes smallint,
    -- The workers that have found the args to be from newer code than theirs.
    add column unfit_for bigint[];

alter table {schema}.finished_job
    add column args_version integer default 0,
    add column args_hints text,
    -- Kept for a retry. It binds nothing here.
    add column unique_key uuid,
    add column unique_running boolean,
    -- Why a completed job has no result.
    add column result_error text;

alter table {schema}.step add column hints text;

alter table {schema}.schedule
    -- The kinds and schedules of the process that last declared it, by which its service is known.
    add column service text[],
    -- Its service has run without it, so the ticks since then were not missed.
    add column switched_off boolean not null default false;

-- Each version of a kind's class that a worker has run with.
create table if not exists {schema}.kind_shape (
    kind text collate "C",
    version integer,
    -- Its fields, and the values of its enums.
    names text[] not null,
    -- Orders a kind's versions from old to new.
    since timestamptz not null default clock_timestamp(),
    -- A newer version has run without it.
    replaced boolean not null default false,
    primary key (kind, version)
);

-- For how long a queue keeps its finished jobs, as its workers last declared. Null is for ever.
create table if not exists {schema}.retention (
    queue text collate "C",
    state {schema}.state,
    seconds float8,
    primary key (queue, state)
);

-- The jobs that were held by a process that died, and have not ended an attempt since.
create table if not exists {schema}.suspect (
    job_id bigint primary key,
    -- How many such processes there were, and how many of those deaths are pinned on it.
    deaths integer not null,
    pinned integer not null,
    -- How many jobs, itself included, may have caused the last one.
    crowd integer not null,
    -- The most seconds from its claim to a death.
    lasted float8 not null,
    -- Whether the job is known to have started before the last death.
    had_started boolean not null,
    -- Since when it has been waiting for a steady process.
    since timestamptz not null
);

-- Jobs that a caller's transaction cancelled. Once it has committed, a worker runs their hooks.
create table if not exists {schema}.unreported (job_id bigint primary key);

-- Counts the transactions that left their notification to another. A sequence, because reading one
-- ignores snapshots and advancing one takes no lock.
create sequence if not exists {schema}.unannounced;

alter table {schema}.worker
    -- By token, the outcomes of jobs that its shutdown left running, to be saved once it has gone.
    add column abandoned jsonb,
    -- By token, its handlers that have been asked to stop, and go on.
    add column overruns jsonb;

alter table {schema}.queue add column fair boolean not null default false;

-- Keys whose next job may have changed, with the lowest priority, `run_at` and id of the jobs at
-- issue. A row with no keys stands for all those after `walk_after`.
create table if not exists {schema}.key_change (
    queue text collate "C",
    priority integer,
    made_at timestamptz default clock_timestamp(),
    id bigint,
    run_at timestamptz,
    xid xid8 not null default pg_current_xact_id(),
    kind text collate "C",
    keys text[] collate "C",
    -- The jobs have just been inserted, so a key's earlier jobs are as they were.
    are_new boolean,
    walk_after text collate "C",
    primary key (queue, priority, made_at, id)
) with (
    autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);
create index if not exists key_change_xid on {schema}.key_change (queue, xid);

-- Where to look for a key's next job. It follows from the jobs, and can be made again from them.
create table if not exists {schema}.key_state (
    queue text collate "C",
    key text collate "C",
    -- A key has one row. This lets a look-up find it before the dead ones that it has replaced.
    changed_at timestamptz,
    -- The place of that job. `priority` is null if it is not available.
    priority integer,
    id bigint,
    run_at timestamptz,
    -- Orders the keys of one priority: `run_at`, or in a fair queue the time of the key's last turn.
    turn timestamptz,
    -- Null if it is ready. Or else when its rate allows another start, or its row can be dropped.
    wake_at timestamptz,
    keep boolean not null,
    -- That job's in an ordered queue. Or else that of all its available jobs, or '' if they differ.
    kind text collate "C" not null,
    -- It has no available job of these kinds before that place, though it has many of others.
    skip_kinds text[] collate "C",
    skip_priority integer,
    skip_run_at timestamptz,
    skip_id bigint,
    primary key (queue, key, changed_at)
) with (
    autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_cost_delay = 0, vacuum_truncate = false
);
create index if not exists key_state_ready on {schema}.key_state (queue, kind, priority, turn, id)
    where wake_at is null;
create index if not exists key_state_asleep on {schema}.key_state (queue, wake_at)
    where wake_at is not null;

-- A limited queue's running jobs, and some that have ended since. Claims keep it until `valid_until`.
create table if not exists {schema}.running_list (
    queue text collate "C",
    -- As in `key_state`.
    changed_at timestamptz,
    valid_until timestamptz not null,
    ids bigint[] not null,
    primary key (queue, changed_at)
);

-- This table holds only the starts that still count, so indexing it is quick.
create index if not exists rate_use_key on {schema}.rate_use (queue, key, expires_at);
create index if not exists rate_use_reserved on {schema}.rate_use (worker_id, queue, slot)
    where worker_id <> 0;

-- The due jobs for which the last census found no live worker, with one of each kind.
create table if not exists {schema}.unhandled_kind (
    queue text collate "C",
    kind text collate "C",
    job_id bigint not null,
    jobs bigint not null,
    primary key (queue, kind)
);
