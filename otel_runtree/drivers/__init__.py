"""What feeds the pipeline: the processor in an agent, the sidecar, `convert` and `capture`."""
