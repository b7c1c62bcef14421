"""How each workload is measured; `benchmarks.catalogue` lists them.

A measuring function takes a `benchmarks.trial.Trial` and a size. It checks that the work was really
done, and returns figures by name.
"""
