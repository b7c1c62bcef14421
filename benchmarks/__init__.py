"""Measures trioqueue beside other job queues: `python -m benchmarks --help`.

`catalogue` lists the workloads, `workloads/` measures them, and `systems/` has each queue system.
"""
