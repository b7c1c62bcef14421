"""Runs a fleet under faults drawn from a seed, and checks the promises against its history.

The workers run `service`, `producer` feeds them, `campaign` harms them, and `checker` judges.
"""
