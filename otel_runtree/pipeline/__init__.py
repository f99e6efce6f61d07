"""The steps from the spans of a trace to what a sink is handed: building, signals, sampling and redaction."""
