"""The nursery tree, shutdown, signals, resources and the HTTP server. Knows nothing of jobs."""
