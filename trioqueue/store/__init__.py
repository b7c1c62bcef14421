"""All SQL, and the only code that calls it.

Each module here named for a subject (`jobs`, `claims`, `queues` and so on) has typed functions over
the file of the same name in `queries/`. They take a `Queryable`, which `connection/` supplies.
`migrations/` holds the tables and `functions/` the SQL code; `schema` installs both.
"""
