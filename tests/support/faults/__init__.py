"""Runs a fleet under faults drawn from a seed, and checks the promises against its history.

The workers run `service`, `producer` feeds them, `campaign` harms them, and `checker` judges.
`operator` changes the jobs of one queue by hand; `audit` records what becomes of those, and
`operated_checker` judges that.
"""
