"""Every kind of connection: the pool's, the engine's own, and those that callers pass.

It knows how to run a named query, and nothing of what the queries mean.
"""
