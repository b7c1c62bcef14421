"""Triggers that record each committed change to the jobs that the operator may touch.

Such a job can finish many times and then vanish, so its last row says too little.
"""

import attrs

from support.apps import sql
from support.faults.service import OPERATED

_SCHEMA = f"""
    create table action (number bigint, xid xid8 default pg_current_xact_id());
    create table ledger (id bigint, token text, xid xid8 default pg_current_xact_id());
    create table change (
        serial bigserial, at timestamptz default clock_timestamp(),
        xid xid8 default pg_current_xact_id(), id bigint, state text, job jsonb
    );

    create function record_change() returns trigger language plpgsql as $$
    begin
        if tg_op <> 'DELETE' then
            insert into public.change (id, state, job) values (new.id, new.state, to_jsonb(new));
        elsif not exists (select from trioqueue.job where id = old.id)
            and not exists (select from trioqueue.finished_job where id = old.id)
        then
            insert into public.change (id, state, job) values (old.id, 'gone', to_jsonb(old));
        end if;
        return null;
    end $$;
    create trigger written after insert or update on trioqueue.job for each row
        when (new.queue = '{OPERATED}' and new.state not in ('cancelled', 'discarded'))
        execute function record_change();
    create trigger written after insert on trioqueue.finished_job for each row
        when (new.queue = '{OPERATED}') execute function record_change();
    create trigger removed after delete on trioqueue.job for each row
        when (old.queue = '{OPERATED}') execute function record_change();
    create trigger removed after delete on trioqueue.finished_job for each row
        when (old.queue = '{OPERATED}') execute function record_change();

    create table stored_step (
        serial bigint default nextval('change_serial_seq'), id bigint, token text,
        xid xid8 default pg_current_xact_id()
    );
    create function record_step() returns trigger language plpgsql as $$
    begin
        insert into public.stored_step (id, token) values (new.job_id, btrim(new.result, '"'));
        return null;
    end $$;
    create trigger written after insert or update on trioqueue.step for each row
        when (new.name = 'write') execute function record_step();
"""
_CHANGES = """
    select id, state, serial, date_part('epoch', at) - %(offset)s, xid::text,
           job ->> 'kind',
           ((job ->> 'args')::jsonb -> 'batch')::bigint, ((job ->> 'args')::jsonb -> 'n')::bigint,
           (job ->> 'worker_id') || ':' || (job ->> 'claim'),
           coalesce((job -> 'cancel_requested')::boolean, false),
           (job -> 'attempt')::int, (job -> 'max_attempts')::int,
           (job -> 'crashes')::int + coalesce((job ->> 'more_crashes')::int, 0),
           (job -> 'interruptions')::int,
           (job ->> 'result')::jsonb, coalesce(job -> 'errors' -> -1 ->> 'error', ''),
           date_part('epoch', (job ->> 'finished_at')::timestamptz) - %(offset)s
    from change order by serial
"""


@attrs.frozen
class Change:
    """A job as one statement left it. The state of one that was deleted or pruned is `gone`."""

    id: int
    state: str
    # Gives the order of one job's changes, and of those that had to wait for each other.
    serial: int
    at: float
    xid: str
    kind: str
    batch: int = 0
    n: int = 0
    owner: str | None = None
    cancel_requested: bool = False
    attempt: int = 0
    max_attempts: int = 1000
    crashes: int = 0
    interruptions: int = 0
    # The token of the attempt that gave it, and a value.
    result: list | None = None
    error: str = ""
    finished_at: float | None = None

    @property
    def is_final(self):
        return self.state in ("completed", "cancelled", "discarded")


def install(url):
    sql(url, _SCHEMA)


def read_changes(url, clock_offset):
    """By job, in order."""
    changes = {}
    for row in sql(url, _CHANGES, {"offset": clock_offset}):
        changes.setdefault(row[0], []).append(Change(*row))
    return changes
