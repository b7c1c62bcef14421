"""One module for each queue system, named as its package is. A job's args are `{"n": 123}`.

A module defines:

- `LAST_UNFINISHED`, `COUNT_WAITING`, `COUNT_COMPLETED`: SQL that gives one value. The first is
  polled, so it must be cheap; it gives null once every job has finished.
- `SHARE`: the part of each workload's jobs that it is given, so that a slow one ends too.
- `run(function, *args)`, `sleep(seconds)`, `gather(*coroutines)`: its event loop.
- `install(url)`: creates its tables.
- `producers(url, count, shape)`: an async context manager that gives `count` objects, which can
  insert at the same time through `insert(n)` and `insert_many(ns)`.
- `work(url, shape, handle, wait_for_start)`: connects, calls `wait_for_start()`, and then for ever
  calls `handle(n)` from each job's handler, after waiting as `shape` says. In a system that takes
  part in the `rate` workloads, the handler then waits for any seconds that `handle` returns.

A system whose processes start in another way defines `spawn(role, url, *args)`, which returns a
`benchmarks.child.Process`. One that is not in Python needs only that, the SQL and `SHARE`.
"""
