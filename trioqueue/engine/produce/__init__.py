"""Checks, encodes and stores new jobs, for every kind of producer.

It owns nothing that outlives an insert, and needs no worker. It waits only through `bridge` and a
session, so that trio, asyncio or a blocking caller can drive it.
"""
