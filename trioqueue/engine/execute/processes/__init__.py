"""`runner="process"`. `runner.py` and `child.py` run in the worker, and `serving.py` in a child."""
