"""Questions across many runs: the index, `--where`, `stats` and `select`."""
