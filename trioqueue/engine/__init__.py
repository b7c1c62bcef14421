"""The job engine: one module per duty."""
