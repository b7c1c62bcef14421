-- name: listen_finished
listen {channel}_finished

-- name: ping
select 1

-- name: listen_for_probe
listen {channel}_probe

-- name: send_probe
notify {channel}_probe

-- name: unlisten_probe
unlisten {channel}_probe

-- name: backend_pid
select pg_backend_pid()

-- name: is_blocked_by
-- Whether the first session waits for any of the others, at any remove.
with recursive blocking (pid) as (
    select unnest(pg_blocking_pids(%s::integer))
    union
    select unnest(pg_blocking_pids(pid)) from blocking
)
select exists (select from blocking where pid = any(%s::integer[]))

-- name: cancel_statement
select pg_cancel_backend(%s::integer)

-- name: wait_briefly_for_locks
set local lock_timeout = '2s'
