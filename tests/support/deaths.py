"""Workers that die on paper, for what follows a death. The rescue is the real one."""

import itertools

from support.apps import private

_worker_ids = itertools.count(1)


async def run_sql(app, query, params=None):
    """On a connected app's database. `{schema}` stands for its schema."""
    async with app.transaction() as conn:
        cursor = await conn.execute(query.replace("{schema}", app.settings.schema), params)
        return await cursor.fetchall() if cursor.description else None


async def die_holding(app, ids, *, started=None, singly=False, age=0, after=0, release=2):
    """A worker claims `ids` at the `age` of that many seconds, and lives for `after` more.

    It has reported those in `started`, or else all. Its lease is 1 s. Gives the states by id.
    """
    values = {"worker": next(_worker_ids), "ids": ids, "age": age, "after": after}
    values |= {"started": ids if started is None else started, "singly": singly, "release": release}
    await run_sql(
        app,
        """
        with claimed as (
            update {schema}.job
            set state = 'running', worker_id = %(worker)s, attempt = attempt + 1,
                started_at = now(),
                claim = case when %(singly)s then array_position(%(ids)s::bigint[], id) else 1 end
            where id = any(%(ids)s::bigint[]) returning queue
        )
        insert into {schema}.worker (
            id, name, handles, schedules, lease, schema_version, started, started_as_of,
            started_at, renewed_at
        )
        select %(worker)s, 'doomed', jsonb_object_agg(queue, '[]'::jsonb), '{}', '1 s',
               %(release)s, %(started)s::bigint[], now(),
               now() - %(age)s * interval '1 s', now() + %(after)s * interval '1 s'
        from claimed
        """,
        values,
    )
    retire = private(app.settings.schema, "retire")
    query = f"select id, state::text from {retire}(%(worker)s, 'crashed')"
    return dict(await run_sql(app, query, values))
