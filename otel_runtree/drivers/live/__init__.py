"""What the in-process driver and the sidecar share: the assembler, the span stores, the journal and delivery."""
