"""The job engine. Each package has one duty, and says what it owns.

`registry` holds what an app declared, `client` what it needs to reach its database, and `worker`
wires the packages together for one run. Only `store` is used for SQL.
"""
