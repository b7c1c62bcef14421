-- Where an upgraded database still has the functions of 0.1.0, some are pointed at the new ones,
-- so that old processes keep the columns that they know nothing of. A quoted name gets no suffix.

do $step$
begin
    if to_regproc('{schema}."finish"') is null then
        return;
    end if;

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
end $step$;
