-- name: listen_for_jobs
listen {channel}

-- name: unlisten_for_jobs
unlisten {channel}

-- name: listen_for_control
listen {channel}_control

-- name: unlisten_for_control
unlisten {channel}_control

-- name: call_for_help
select pg_notify('{channel}_control', 'help ' || %s)
