"""Measures trioqueue beside other job queues: `python -m benchmarks --help`.

A workload is a module in `workloads/`, and a queue system is a module in `systems/`. Each of those
packages says what its modules must define.
"""
