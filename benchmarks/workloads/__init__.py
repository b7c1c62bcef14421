"""One module for each workload.

A module defines `JOBS`, its default size, and `measure(trial, jobs)`, which checks that the work
was really done and returns figures by name. `trial` is a `benchmarks.trial.Trial`. One that
applies only to some systems names them in `SYSTEMS`.
"""
