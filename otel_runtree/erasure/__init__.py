"""`forget`, which erases runs from every store, and masking again what lies beside stored items."""
