"""What waking the workers costs when 100 connections commit single jobs, looping in the server."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg

from trioqueue.store.sql import Sql

CONNECTIONS = 100
LOOP = (
    "do $$ begin for n in 1..{} loop perform trioqueue.insert_job('noop'); commit; end loop; end $$"
)
ANNOUNCE = """
    create or replace function {schema}.announce(queue text) returns text
    language sql return
"""
OTHER_WAYS = {"with no notification": "''", "notifying every time": "pg_notify('c', queue)::text"}


def measure(trial, jobs):
    each = max(jobs // CONNECTIONS, 1)
    figures = {"commits/s": _rate(trial, each)}
    for name, body in OTHER_WAYS.items():
        trial.execute(Sql("trioqueue").fill(ANNOUNCE) + body)
        figures[f"commits/s, {name}"] = _rate(trial, each)
    trial.verify(waiting=len(figures) * each * CONNECTIONS)
    return figures


def _rate(trial, each):
    with ExitStack() as stack, ThreadPoolExecutor(CONNECTIONS) as threads:
        conns = [
            stack.enter_context(psycopg.connect(trial.url, autocommit=True))
            for _ in range(CONNECTIONS)
        ]
        start = time.perf_counter()
        list(threads.map(lambda conn: conn.execute(LOOP.format(each)), conns))
        return each * CONNECTIONS / (time.perf_counter() - start)
