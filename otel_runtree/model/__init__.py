"""The records that every other folder shares: spans, items, questions and settings."""
