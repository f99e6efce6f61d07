"""The read-only page of `otel-runtree view`."""
