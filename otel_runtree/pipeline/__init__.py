"""The steps from the spans of a trace to what a sink receives: building, signals, sampling and redaction."""
