"""`otel-runtree view`, as a process, in a real Chromium. The tests in this package share one browser."""
