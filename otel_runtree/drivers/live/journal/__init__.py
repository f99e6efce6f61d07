"""The span store and the outboxes on disk, in one SQLite file."""
