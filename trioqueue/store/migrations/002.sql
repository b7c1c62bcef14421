-- Each statement commits alone, under a running fleet, and must be safe to run again.

-- The suffixes of the sets of functions that were installed at this version.
alter table {schema}.migration add column function_sets text[] not null default '{}';

alter table {schema}.worker
    -- The schema version that its release was written for.
    add column schema_version integer not null default 1,
    -- Why some of its work cannot go on, for `doctor`.
    add column problems text[];
