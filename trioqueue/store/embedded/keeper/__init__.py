"""The keeper: a small process that runs a folder's server for as long as it has users.

It runs as `python -m keeper`, so this package imports only itself and the standard library.

Processes agree through four file locks, which the kernel drops however their holder ends:

- gate: held while one process joins, starts or leaves, so that those never overlap.
- users: shared by every user. The keeper waits to get it exclusively, and then stops the server.
  A process that arrives during the stop waits for its share, and then starts a new keeper.
- keeper: held by the keeper, from before it opens the gate until the server is gone.
- server: inherited by every PostgreSQL process, so it is free only when none of them is left.
"""
