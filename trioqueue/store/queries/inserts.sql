-- name: insert_one
select {schema}.insert_one(%s::text::jsonb, %s::text)

-- name: insert_jobs
select {schema}.insert_jobs(%s::text::jsonb)

-- name: insert_unique_or_dependent
select {schema}.insert_unique_or_dependent(%s::text::jsonb, %s::text::integer)

-- name: publish
select {schema}.publish(%s::text, %s::text::jsonb, %s::text::integer)
