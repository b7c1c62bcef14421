"""Runs a fleet under faults drawn from a seed, and checks the promises against its history.

`service` is what the workers run, `producer` feeds them, `campaign` harms them and `checker` judges.
"""
