"""Pure steps from the runs of a trace to its item."""
