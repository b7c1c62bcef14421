"""Validating plugins and composing their chains."""
