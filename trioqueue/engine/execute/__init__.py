"""Runs claimed jobs: buffers, slots, timeouts, and a `Runner` for each place that handlers run in.

It owns an attempt from its delivery until it has an outcome, which it hands to `record`. It never
touches the database.
"""
