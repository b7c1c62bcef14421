"""Helpers for the tests. pytest puts tests/ on the path, so write `from support.proxy import`."""
