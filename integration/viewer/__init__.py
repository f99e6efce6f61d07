"""`otel-runtree view`, as a process, in a real Chromium and then a real Firefox. The tests share the browser."""
