"""What the in-process driver and the sidecar share: the assembler, the dispatcher, the journal and delivery."""
