"""Decides what to claim and when, and gives back claims that could not start.

It owns the claim numbers and each queue's cursor. It asks `execute` how much room there is and
`record` whether results are being saved, and hands claimed jobs to `execute`.
"""
