-- The two names that users' own SQL relies on. They get no suffix, and are replaced in place, which
-- keeps their grants and whatever depends on them.

create view {schema}.jobs as
    select id, kind, queue, state::text, attempt, max_attempts, crashes, interruptions, priority,
           key, coalesce(tags, '{}') as tags, args::jsonb,
           coalesce(metadata, '{}')::jsonb as metadata, coalesce(errors, '[]') as errors,
           result::jsonb, created_at, run_at, started_at, finished_at, message_id
    from {schema}.any_job;

-- It makes the checks that the Python producers make.
create function {schema}.insert_job(
    kind text,
    args jsonb default '{}',
    queue text default 'default',
    priority integer default 0,
    max_attempts integer default 25,
    run_at timestamptz default null,
    delay interval default null,
    tags text[] default null,
    metadata jsonb default null,
    key text default null,
    after bigint[] default null
) returns bigint
language plpgsql as $$
declare
    v_name constant text := '^[A-Za-z0-9_][A-Za-z0-9_.:/-]*$';
    v_name_rule constant text := ' must be 1 to 128 letters, digits or any of _ . : / -';
    v_too_deep constant jsonpath :=
        'strict $.**{100} ? (@.type() == "object" || @.type() == "array")';
    v_args constant text := args::text;
    v_options jsonb;
begin
    perform {schema}.refuse_unless(ok, message) from (values
        (kind ~ v_name and length(kind) <= 128, 'kind' || v_name_rule),
        (queue ~ v_name and length(queue) <= 128, 'queue' || v_name_rule),
        (jsonb_typeof(args) = 'object', 'args must be a JSON object'),
        (octet_length(v_args) <= 8 * 1024 * 1024,
         'args take over 8 MiB; store the data elsewhere and pass a reference'),
        (not args @? v_too_deep, 'args are nested more than 100 levels deep; flatten them'),
        (priority >= -2147483647, 'priority must be a whole number from -2147483647'),
        (max_attempts >= 1, 'max_attempts must be 1 or more'),
        (run_at is null or delay is null, 'give delay or run_at, not both'),
        (run_at is null or run_at between '1970-01-01Z' and '9998-12-31Z',
         'run_at must lie in the years 1970 to 9998'),
        (delay is null or delay between '0' and '100 years', 'delay must be from 0 to 100 years'),
        (not exists (select from unnest(tags) as tag where tag is null or length(tag) not between 1 and 255)
             and coalesce(cardinality(tags) <= 100 and array_ndims(tags) = 1, true),
         'tags must be at most 100 strings of 1 to 255 characters'),
        (metadata is null or jsonb_typeof(metadata) = 'object'
             and octet_length(metadata::text) <= 1024 * 1024,
         'metadata must be a JSON object of at most 1 MiB'),
        (metadata is null or not metadata @? v_too_deep,
         'metadata is nested more than 100 levels deep; flatten it'),
        (metadata is null
             or not metadata @? 'strict $.** ? (@.type() == "number" && @.abs() > 1e308)',
         'metadata holds a number beyond 1e308; send it as a string'),
        (key is null or length(key) between 1 and 255, 'key must have 1 to 255 characters'),
        (after is null or coalesce(array_ndims(after), 1) = 1 and 0 <= all(after),
         'after must be a list of job ids')
    ) as checks (ok, message)
    where ok is not true;

    v_options := jsonb_build_object(
        'kind', kind, 'queue', queue, 'priority', priority, 'max_attempts', max_attempts,
        'run_at', coalesce(run_at, statement_timestamp() + delay), 'tags', nullif(tags, '{}'),
        'metadata', metadata::text, 'key', key, 'after', after
    );
    if cardinality(after) > 0 then
        return btrim({schema}.insert_unique_or_dependent(jsonb_build_array(jsonb_build_object(
            'options', v_options, 'joined_args', v_args, 'keys', array[key]
        )), 1), '[]');
    end if;
    return btrim({schema}.insert_one(v_options, v_args), '[]');
end $$;
