"""PostgreSQL's own limit: the claim and the save, back to back in the server, with no worker."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg

from benchmarks import roles
from trioqueue.store.sql import Sql

LOOP = """
do $$
declare
    v_worker constant bigint := pg_backend_pid();
    v_claim bigint := 0;
    v_ids bigint[];
    v_at float8 := 0;
    v_id bigint := 0;
begin
    insert into trioqueue.worker (id, name, handles, schedules, lease)
    values (v_worker, 'ceiling', '{}', '{}', '1 hour');
    loop
        v_claim := v_claim + 1;
        select ids, run_times[cardinality(ids)], ids[cardinality(ids)] into v_ids, v_at, v_id
        from {schema}.claim_jobs(v_worker, v_claim, jsonb_build_array(jsonb_build_object(
            'queue', 'queue0', 'kinds', array['kind0'], 'wanted', 1000, 'free', 100,
            'after_priority', 0, 'after_run_at', v_at, 'after_id', v_id
        )), null);
        commit;
        exit when v_ids is null;
        -- The other's claim may hold a lock on some, which are then tried again.
        while v_ids <> '{}' loop
            v_ids := array(select id from {schema}.save_outcomes(
                v_worker, v_ids, array_fill(v_claim, array[cardinality(v_ids)]), null, null, false
            ));
            commit;
        end loop;
    end loop;
end $$
"""


def measure(trial, jobs):
    def work(_):
        with psycopg.connect(trial.url, autocommit=True) as conn:
            conn.execute(Sql("trioqueue").fill(LOOP))

    figures = {}
    for connections in 1, 2:
        trial.call(roles.insert_in_batches, jobs)
        trial.execute("analyze")
        start = time.perf_counter()
        with ThreadPoolExecutor(connections) as threads:
            list(threads.map(work, range(connections)))
        figures[f"jobs/s, {connections} at a time"] = jobs / (time.perf_counter() - start)
        trial.verify(completed=jobs)
        trial.start_afresh()
    return figures
