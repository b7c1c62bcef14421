"""One module for each queue system, named as on PyPI. A job's args are `{"n": 123}`.

A module defines:

- `LAST_UNFINISHED`, `COUNT_WAITING`, `COUNT_COMPLETED`: SQL that gives one value. The first is
  polled, so it must be cheap; it gives null once every job has finished.
- `run(function, *args)`, `sleep(seconds)`, `gather(*coroutines)`: its event loop.
- `install(url)`: creates its tables.
- `producers(url, count)`: an async context manager that gives `count` objects, which can insert at
  the same time through `insert(n)` and `insert_many(ns)`.
- `work(url, handle, wait_for_start)`: connects, calls `wait_for_start()`, and then calls
  `handle(n)` from each job's handler, for ever.
"""
