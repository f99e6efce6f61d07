"""The durable twins of the span store and the outboxes, in one SQLite file."""
