"""What a worker does besides jobs: its lease, rescues, schedules, pruning and sweeps.

It owns the worker's id. It may insert through `produce`, and reaches the other packages only by
the callbacks that it is given.
"""
