"""Saves outcomes and steps, and then tells of them: logs, events, hooks, charts and waiters.

It owns an outcome until the database has answered for it. It claims and runs nothing.
"""
