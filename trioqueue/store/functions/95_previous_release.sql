-- An upgraded database still has the functions of 0.1.0. Some are replaced by calls to the new ones,
-- so that old processes maintain the columns that were added since. A quoted name is the old
-- function; an unquoted one gets this release's hash suffix.

do $step$
begin
    if to_regproc('{schema}."finish"') is null then
        return;
    end if;

    -- Old code calls it after any change that could matter to a key, but does not say to which.
    create or replace function {schema}."announce"(queue text) returns text
    language plpgsql as $$
    begin
        perform {schema}.note_all_keys(name, '') from {schema}.queue as stored
        where name = $1 and {schema}.heeds_keys(stored);
        return {schema}.announce(queue);
    end $$;

    create or replace function {schema}."promote"(p_queue text) returns timestamptz
    language plpgsql as $$ begin return {schema}.promote(p_queue); end $$;

    create or replace function {schema}."declare_queues"(p_queues jsonb) returns void
    language plpgsql as $$ begin perform {schema}.declare_queues(p_queues); end $$;

    create or replace function {schema}."finish"(
        p_rows tid[], p_state {schema}.state, p_results jsonb
    ) returns void
    language plpgsql as $$ begin perform {schema}.finish(p_rows, p_state, p_results); end $$;

    create or replace function {schema}."retry_jobs"(p_ids bigint[], p_afresh boolean) returns void
    language plpgsql as $$
    begin
        perform {schema}.retry_jobs(p_ids, enum_range(null::{schema}.state), p_afresh);
    end $$;

    create or replace function {schema}."set_aside"(p_id bigint, p_args text) returns text
    language plpgsql as $$ begin return {schema}.set_aside(p_id, p_args); end $$;

    create or replace function {schema}."declare_schedule"(
        p_name text, p_spec text, p_next_at timestamptz
    ) returns void
    language plpgsql as $$
    begin
        perform {schema}.declare_schedule(null, p_name, p_spec, p_next_at);
    end $$;

    create or replace function {schema}."resign"(p_worker bigint) returns void
    language plpgsql as $$ begin perform {schema}.resign(p_worker); end $$;

    create or replace function {schema}."retire"(p_worker bigint, p_cause text)
    returns table (id bigint, state {schema}.state)
    language plpgsql as $$ begin return query select * from {schema}.retire(p_worker, p_cause); end $$;
end $step$;
