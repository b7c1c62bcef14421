-- name: declare_subscriptions
insert into {schema}.subscription as old (topic, name, max_attempts)
select * from jsonb_to_recordset(%s::jsonb) as declared (topic text, name text, max_attempts integer)
order by topic, name
on conflict (topic, name) do update set max_attempts = excluded.max_attempts
where old.max_attempts <> excluded.max_attempts

-- name: list_subscriptions
select topic, name, max_attempts, created_at,
       exists (select from {schema}.live_worker where handles ? queue) as active
from {schema}.subscription
where %(topic)s::text is null or topic = %(topic)s
order by topic, name

-- name: remove_subscription
select {schema}.remove_subscription(%s)
