"""Background jobs, Pub/Sub and HTTP in one trio nursery tree, on PostgreSQL."""
