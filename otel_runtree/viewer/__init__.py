"""The page of `otel-runtree view`, and the server behind it."""
